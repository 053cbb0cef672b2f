"""Triton repositories on disk: configs, the folder layout, manifests and checks."""
