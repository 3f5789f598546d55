"""Views of an instance: edits, the prompts and image variants that they make, and what they must keep."""
