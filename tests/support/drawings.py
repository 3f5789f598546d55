"""Simple objects on plain backdrops."""

from PIL import Image, ImageDraw

SHIRT = [(20, 15), (80, 15), (95, 40), (75, 45), (75, 90), (25, 90), (25, 45), (5, 40)]


def draw(path, colour, outline=SHIRT, backdrop="white", mode="RGB"):
    image = Image.new(mode, (100, 100), backdrop)
    ImageDraw.Draw(image).polygon(outline, colour)
    image.save(path)
    return path
