"""`python docs/draw_parts.py` draws the images of docs/trust.md into parts/.

Each of 30 plates has its own grain, and is photographed four times. The faulty ones have a faint
scratch, which is hard to learn. A plate's grain is easy to remember.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

random = np.random.default_rng(0)
for plate in range(30):
    label = "faulty" if plate % 2 else "good"
    surface = gaussian_filter(random.normal(size=(36, 36)), 1)
    if label == "faulty":
        surface[random.integers(6, 30), 8:28] -= 0.15
    Path("parts", label).mkdir(parents=True, exist_ok=True)
    for shot in range(4):
        y, x = random.integers(0, 3, 2)
        exposed = 128 + random.uniform(80, 160) * surface + random.normal(0, 2, surface.shape)
        pixels = exposed[y : y + 32, x : x + 32].clip(0, 255).astype("u1")
        Image.fromarray(pixels).save(f"parts/{label}/plate{plate}_{shot}.png")
