"""Simple objects, on plain backdrops and in clutter."""

import numpy as np
from PIL import Image, ImageDraw

SHIRT = [(20, 15), (80, 15), (95, 40), (75, 45), (75, 90), (25, 90), (25, 45), (5, 40)]


def draw(path, colour, outline=SHIRT, backdrop="white", mode="RGB"):
    image = Image.new(mode, (100, 100), backdrop)
    ImageDraw.Draw(image).polygon(outline, colour)
    image.save(path)
    return path


def scene(path, things, seed=0, size=(240, 180)):
    """A cluttered photo: grey noise, with an ellipse of each colour in its box."""
    grey = np.random.default_rng(seed).integers(60, 200, (size[1] // 6, size[0] // 6), dtype=np.uint8)
    image = Image.fromarray(grey).resize(size, Image.Resampling.NEAREST).convert("RGB")
    for colour, box in things.items():
        ImageDraw.Draw(image).ellipse(box, colour)
    image.save(path)
    return path
