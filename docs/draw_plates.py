"""`python docs/draw_plates.py` draws the images of docs/inspection.md into plates/.

They are grainy plates: 40 good ones to train on, and 20 good, 10 pitted and 10 scratched ones to
test on. A fault's x and y are in its file's name.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

COUNTS = {"train/good": 40, "test/good": 20, "test/pitted": 10, "test/scratched": 10}

random = np.random.default_rng(0)
down, across = np.mgrid[:128, :160]
for folder, count in COUNTS.items():
    Path("plates", folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        grain = gaussian_filter(random.normal(size=down.shape), (3, 0.8))
        surface = 1 + 0.08 * grain / grain.std()
        name = str(number)

        # Each pixel's offset from the fault, as a complex number that is turned at random.
        y, x = random.integers(16, 112), random.integers(16, 144)
        offsets = (across - x + 1j * (down - y)) * np.exp(1j * random.uniform(-1, 1))
        if not folder.endswith("good"):
            pit = np.exp(-(abs(offsets / 4) ** 2))
            scratch = np.exp(-(offsets.imag**2)) * (abs(offsets.real) < 14)
            surface -= 0.45 * (pit if folder.endswith("pitted") else scratch)
            name += f"_{x}_{y}"

        pixels = (random.uniform(125, 135) * surface).clip(0, 255).astype("u1")
        Image.fromarray(pixels).save(Path("plates", folder, f"{name}.png"))
