"""Python-based backends. These modules run inside Triton's Python stub."""
