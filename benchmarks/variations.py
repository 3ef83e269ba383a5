"""The MNIST variations, rebuilt from the recipe of Larochelle et al. (2007).

They are not the published files: the digits are MNIST's first 10,000 training images and its test
set, and the backgrounds come from scikit-learn's two photographs in place of twenty others.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

COUNT = 10_000
SIDE = 28
MIN_DEVIATION = 20  # Flatter backgrounds are drawn again.


def backgrounds(random: np.random.Generator) -> np.ndarray:
    """Cut a background for each image from the photographs."""
    photos = [np.asarray(Image.fromarray(p).convert("L")) for p in load_sample_images().images]
    patches: list[np.ndarray] = []
    while len(patches) < COUNT:
        photo = photos[random.integers(len(photos))]
        y, x = random.integers(np.array(photo.shape) - SIDE)
        patch = photo[y : y + SIDE, x : x + SIDE]
        if patch.std() >= MIN_DEVIATION:
            patches.append(patch)
    return np.array(patches)


def rectangles(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw one texture within a rectangle and another around it. The label is 1 if it is tall."""
    images = backgrounds(random)
    inside = backgrounds(random)
    labels = np.empty(COUNT, int)
    for n in range(COUNT):
        height = width = 0
        while abs(height - width) < 5 or not 0.25 <= height * width / SIDE**2 <= 0.75:
            height, width = random.integers(10, SIDE + 1, 2)
        y, x = random.integers(SIDE - height + 1), random.integers(SIDE - width + 1)
        box = n, slice(y, y + height), slice(x, x + width)
        images[box] = inside[box]
        labels[n] = height > width
    return images, labels


def build(name: str, mnist: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the images and the labels of one variation's `train` or `t10k` part."""
    random = np.random.default_rng(1 if part == "train" else 0)
    if name == "rect-image":
        return rectangles(random)
    images = np.fromfile(mnist / f"{part}-images-idx3-ubyte", "u1", COUNT * SIDE**2, offset=16)
    labels = np.fromfile(mnist / f"{part}-labels-idx1-ubyte", "u1", COUNT, offset=8)
    images = images.reshape(COUNT, SIDE, SIDE)
    if "rot" in name:
        turn = Image.Resampling.BILINEAR
        images = np.array([Image.fromarray(i).rotate(random.uniform(0, 360), turn) for i in images])
    if "img" in name:
        images = np.maximum(images, backgrounds(random))
    if "rand" in name:
        images = np.maximum(images, random.integers(0, 256, images.shape, np.uint8))
    return images, labels


def sources(name: str, mnist: Path, folder: Path) -> list[Path | str]:
    """Write one variation, and give it as arguments of `run`."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}-{part}.npz" for part in ("train", "t10k")]
    for path, part in zip(paths, ("train", "t10k"), strict=True):
        images, labels = build(name, mnist, part)
        np.savez(path, images=images, labels=labels)
    return [paths[0], "--test", paths[1]]
