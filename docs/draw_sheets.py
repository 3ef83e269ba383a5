"""`python docs/draw_sheets.py` draws the images of docs/inspection.md into sheets/.

They are 60 sheets of brushed metal, of several shapes and unevenly lit. Every fourth has a faint
scratch somewhere, and its name ends in the scratch's x and y.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

random = np.random.default_rng(0)
for number in range(60):
    height, width = random.integers(160, 260), random.integers(220, 340)
    down, across = np.mgrid[:height, :width]
    grain = gaussian_filter(random.normal(size=(height, width)), (random.uniform(2, 6), 0.7))
    surface, name = 1 + 0.1 * grain / grain.std(), f"good/{number}.png"
    if number % 4 == 0:
        y, x = random.integers(12, height - 12), random.integers(12, width - 12)
        turned = (across - x + 1j * (down - y)) * np.exp(1j * random.uniform(-1, 1))
        surface -= 0.3 * np.exp(-(turned.imag**2)) * (abs(turned.real) < 12)
        name = f"scratched/{number}_{x}_{y}.png"
    light = random.uniform(100, 160) * (1 + random.uniform(-0.3, 0.3) * (across / width - 0.5))
    pixels = (light * surface + random.normal(0, 2, surface.shape)).clip(0, 255).astype("u1")
    (path := Path("sheets", name)).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
