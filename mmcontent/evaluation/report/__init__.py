"""Comparisons of models, written as HTML, JSON and Markdown."""
