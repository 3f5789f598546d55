"""The engines that turn an edit of a source image into a variant."""
