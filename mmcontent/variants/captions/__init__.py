"""Captions: which words are the instance and which are style, and the prompts made from them."""
