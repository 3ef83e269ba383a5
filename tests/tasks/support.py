"""Images that show a number or some tags, and tables of their labels."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 24
TAGS = np.array(["band", "rust spot", "stripes"])
# Few views, so that a run takes a fraction of a second.
QUICK = dict(net="covariance", effort=2)


def discs(count, seed=0):
    """Return noisy images of a disc, and its radius, as measured with a small error."""
    random = np.random.default_rng(seed)
    radii = random.uniform(2, 9, count)
    y, x = np.indices((SIDE, SIDE))
    centres = random.uniform(10, 14, (2, count, 1, 1))
    distances = np.hypot(y - centres[0], x - centres[1])
    pixels = 60 + 120 * (radii[:, None, None] - distances).clip(0, 1)
    return _noisy(pixels, random), (radii + random.normal(0, 0.3, count)).round(2)


def marked(count, seed=0):
    """Return noisy images with any of three marks, and images × TAGS: which they have."""
    random = np.random.default_rng(seed)
    has_tag = random.random((count, len(TAGS))) < [0.5, 0.3, 0.4]
    y, x = np.indices((SIDE, SIDE))
    marks = [
        50 * (y < 8) * np.sin(2 * y),
        70 * (np.hypot(y - 12, x - 12) < 4),
        50 * (y >= 16) * np.sin(2 * x),
    ]
    return _noisy(120 + np.tensordot(has_tag, marks, 1), random), has_tag


def _noisy(pixels, random):
    return (pixels + random.normal(0, 15, pixels.shape)).clip(0, 255).astype(np.uint8)


def tag_cells(has_tag, separator=";", tags=TAGS):
    return [separator.join(tags[row]) or "none" for row in has_tag]


def write_labelled(folder, pixels, delimiter=",", **columns):
    """Save images in a folder, with a table labels.csv that has these columns."""
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    names = [f"{number:03}.png" for number in range(len(pixels))]
    for name, image in zip(names, pixels, strict=True):
        Image.fromarray(image).save(folder / name)
    with open(folder / "labels.csv", "w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(["file", *columns])
        writer.writerows(zip(names, *columns.values(), strict=True))
    return folder
