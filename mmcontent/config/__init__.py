"""Recipes and run folders. They are read and checked before any heavy library loads."""
