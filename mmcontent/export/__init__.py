"""Export to ordinary model folders, with a model card, and pushing them to the hub."""
