"""`python docs/draw_cells.py` draws the images of docs/objects.md into cells/.

Each is a field of pale red cells, with a few purple white cells among them. Their boxes are in
YOLO's format. There are 8 fields to train on, and 4 to test on.
"""

from pathlib import Path

import numpy as np
from PIL import Image

COUNTS = {"train": 8, "test": 4}
SIZE = np.array([320, 240])
# By the class: its share of the cells, its radius and its colour.
CELLS = {"red": (0.85, 12, (200, 130, 130)), "white": (0.15, 17, (130, 90, 180))}

random = np.random.default_rng(0)
points = np.dstack(np.meshgrid(*map(np.arange, SIZE)))
for split, count in COUNTS.items():
    folder = Path("cells", split)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        pixels = np.full((*SIZE[::-1], 3), (225.0, 215, 205))
        centres = []
        lines = []
        for centre in random.uniform(15, SIZE - 15, (40, 2)):
            if any(np.linalg.norm(centre - other) < 26 for other in centres):
                continue
            index = random.choice(len(CELLS), p=[share for share, _, _ in CELLS.values()])
            _, radius, colour = list(CELLS.values())[index]
            radii = radius * random.uniform(0.85, 1.15, 2)
            distances = np.linalg.norm((points - centre) / radii, axis=2, keepdims=True)
            pixels += (colour - pixels) * (distances < 1) * (0.5 + distances / 2)
            centres.append(centre)
            lines.append(" ".join(map("{:.4g}".format, [index, *centre / SIZE, *2 * radii / SIZE])))

        pixels += random.normal(0, 10, pixels.shape)
        Image.fromarray(pixels.clip(0, 255).astype("u1")).save(folder / f"{split}{number}.png")
        (folder / f"{split}{number}.txt").write_text("\n".join(lines) + "\n")
Path("cells/classes.txt").write_text("\n".join(CELLS) + "\n")
