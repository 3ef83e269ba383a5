"""`python docs/draw_leaves.py` draws the images of docs/numbers.md into leaves/.

A leaf may have orange spots of rust, and gray patches of mildew. The table labels.csv has each
leaf's diseases, and the percentage of its area that they cover.
"""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

COUNT = 60
# By the disease: its colour, and the radius of one spot.
DISEASES = {"mildew": ((130, 160, 120), 4), "rust": ((130, 120, 40), 2.5)}

random = np.random.default_rng(0)
down, across = np.mgrid[-24:24, -32:32]
rows = [["file", "damage", "diseases"]]
Path("leaves").mkdir(exist_ok=True)
for number in range(COUNT):
    is_leaf = np.hypot(across / random.uniform(26, 31), down / random.uniform(16, 22)) < 1
    pixels = np.where(is_leaf[..., None], random.normal((70, 130, 50), 6), 230)

    diseases = [name for name in DISEASES if random.random() < 0.55]
    is_damaged = np.zeros_like(is_leaf)
    for name in diseases:
        colour, radius = DISEASES[name]
        for x, y in random.uniform((-20, -10), (20, 10), (random.integers(1, 8), 2)):
            is_spot = is_leaf & (np.hypot(across - x, down - y) < radius)
            pixels[is_spot] = colour
            is_damaged |= is_spot

    pixels += random.normal(0, 12, pixels.shape)
    Image.fromarray(pixels.clip(0, 255).astype("u1")).save(f"leaves/{number}.png")
    damage = 100 * is_damaged.sum() / is_leaf.sum()
    rows.append([f"{number}.png", f"{damage:.1f}", ";".join(diseases) or "none"])

with open("leaves/labels.csv", "w", newline="") as table:
    csv.writer(table).writerows(rows)
