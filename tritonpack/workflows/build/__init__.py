"""From a project's models to a Triton repository. Each kind of model has a recipe; `run` carries them out."""
