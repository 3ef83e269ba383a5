"""The tests share these drawn images."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

PLATE_SIDE = 64
FAULTS = {"pit": (7, 7, -90), "scratch": (2, 22, 100), "blob": (12, 12, 70)}  # height, width, tone


def plate(random, kind):
    """Return a grainy plate, and the x and y of its fault."""
    image = 128 + 70 * gaussian_filter(random.normal(size=(PLATE_SIDE, PLATE_SIDE)), 1.2)
    height, width, tone = FAULTS.get(kind, (0, 0, 0))
    y, x = random.integers(14, PLATE_SIDE - 14, 2)
    image[y - height // 2 : y + height // 2, x - width // 2 : x + width // 2] += tone
    return image.clip(0, 255).astype("u1"), x, y


def write_plates(folder, seed, **counts):
    """Save plates in a folder for each kind. A file's name ends in the x and y of its fault."""
    random = np.random.default_rng(seed)
    for kind, count in counts.items():
        Path(folder, kind).mkdir(parents=True)
        for number in range(count):
            image, x, y = plate(random, kind)
            Image.fromarray(image).save(Path(folder, kind, f"{number}_{x}_{y}.png"))
    return folder


def parts(count=24, shots=4, side=24, seed=0):
    """Return images, labels and groups: several shots of each part, whose looks hide its label."""
    random = np.random.default_rng(seed)
    fields = gaussian_filter(random.normal(size=(count, side, side)), (0, 1, 1)).repeat(shots, 0)
    gains = random.uniform(100, 200, (len(fields), 1, 1))
    images = (128 + gains * fields + random.normal(0, 2, fields.shape)).clip(0, 255).astype("u1")
    groups = np.arange(count).repeat(shots)
    return images, groups % 2, groups


def unrelated(count=24, side=24, seed=0):
    """Return images of which no two look alike, and their labels of two classes."""
    return parts(count, shots=1, side=side, seed=seed)[:2]


def textures(count, seed=0):
    """Return images of noise that is smeared down, across or aslant in turn, and their labels."""
    noise = np.random.default_rng(seed).random((count, 16, 16))
    labels = np.arange(count) % 3
    for label, axes in enumerate([1, 2, (1, 2)]):
        members = noise[labels == label]
        noise[labels == label] = sum(np.roll(members, n, axes) for n in range(5)) / 5
    return np.uint8(255 * noise), labels


def tinted_blots(per_class, size=(24, 32), seed=0):
    """Return reddish 8-bit images, whose blots are round in one class and long in the other."""
    random = np.random.default_rng(seed)
    labels = np.tile([0, 1], per_class)
    images = []
    for label in labels:
        blots = gaussian_filter(random.normal(size=size), (1.5, 4) if label else (2, 2))
        gray = 130 + 30 * blots / blots.std()
        images.append(gray[..., None] * [1, 0.7, 0.4] + random.normal(0, 1, (*size, 3)))
    return np.clip(images, 0, 255).astype("u1"), labels
