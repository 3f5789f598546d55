"""One interface over the libraries that hold weights, with tuning modes and the activation cache."""
