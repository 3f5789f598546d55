"""Tuning modes: which weights of an encoder train."""
