"""Stores that hold a served repository, and the releases in them."""

LOCK_TIMEOUT = 300
"""Seconds to wait for another publisher. It stands here so that the CLI can show it without importing more."""
