"""`mmcontent doctor`: what this machine has, and whether training computes the right gradients on it."""
