"""Helpers that know nothing of images or models: files, hashing, the cache, logging, threads and processes."""
