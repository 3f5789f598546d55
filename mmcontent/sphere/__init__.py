"""Using embeddings: galleries to search, clusters, and subspaces."""
