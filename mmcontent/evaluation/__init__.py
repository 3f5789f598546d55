"""Scoring models: identity retrieval, zero-shot classification, found boxes, probes, and reports on them."""
