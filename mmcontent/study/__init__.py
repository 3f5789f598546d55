"""Studies: simulators with known latents, and comparisons of methods."""
