"""Every input format becomes a list of `Record`."""
