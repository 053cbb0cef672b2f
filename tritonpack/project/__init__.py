"""`tritonpack.toml`: its keys, and reading it."""
