"""Limits on what users' files may hold. They lie well above real use, and bound what a broken file can cost."""

PIXELS = 250_000_000  # of an image; the largest phone cameras take 200 million
CAPTION = 10_000  # characters
DOCUMENT = 2**28  # bytes of a downloaded picture, of an unpacked workbook, or of a member of a shard
YAML = 2**20  # bytes, and values once aliases are expanded
NESTING = 32  # levels of YAML
