"""The diffusion engine: variants from Stable Diffusion."""
