"""Using embeddings: galleries, identification, clustering and subspaces."""
