"""Relations between views, and the losses built on them: tensors in, tensors out."""
