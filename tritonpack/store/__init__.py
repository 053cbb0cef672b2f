"""Stores that hold a served repository, and the releases in them."""
