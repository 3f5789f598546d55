"""Scoring models: identity retrieval, zero-shot classification, found boxes, and reports on them."""
