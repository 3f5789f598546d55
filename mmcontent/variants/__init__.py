"""Image variants and their captions: edits, the engines that paint them, masks, and the identity gate."""
