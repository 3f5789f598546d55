"""Zero-shot classification, identity retrieval, probes and geometry."""
