"""The diffusion engine: variants from the inpainters and instruction editors of diffusers."""
