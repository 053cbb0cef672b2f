"""A real Triton server on this machine."""
