"""Small benchmarks, each cut by a fixed rule from a copy of a public data set. data/README.md has the rules."""
