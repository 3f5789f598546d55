"""One module for each built-in export format."""
