"""Cutting an instance out of its picture."""
