"""The sections of a recipe. The docstring of each field is its entry in docs/reference.md."""
