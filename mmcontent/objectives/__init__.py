"""Relations and losses: tensors in, tensors out."""
