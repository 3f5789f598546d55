"""Recipes: read from YAML and `key=value` words, and checked before anything heavy loads."""
