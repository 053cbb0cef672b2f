"""Running Triton servers: the client, the smoke test and the ways to roll."""
