"""Small benchmarks, each cut by a fixed rule from a copy of a public data set. docs/datasets.md has the rules."""
