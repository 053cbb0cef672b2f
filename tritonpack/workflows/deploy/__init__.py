"""Releases that are rolled out to a target and verified there."""
