"""Twelve small images, also as the rows and column names of a table of pixels."""

from tests.support import stripes

IMAGES, LABELS = stripes(4, (4, 4))
ROWS = IMAGES.reshape(12, -1)
NAMES = [f"pixel{n}" for n in range(16)]
