"""The ways to make servers take up a release, one module each."""
