"""Finding retakes: images of one thing under another exposure, crop, size or compression.

Coarse thumbnails propose a few neighbours for each image. Each such pair is then aligned by a shift
and a stretch of each axis, from coarse to fine, and its fine detail is correlated. Local contrast
makes that blind to exposure. What all images of a set share is taken out first. No label is used.
"""

from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import LOOKED_AT, Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect

SIDES = 16, 28, 48  # of the thumbnails, from coarse to fine
# Each round of alignment: its side, its steps, and how far a pair may be below the threshold after.
ROUNDS = (16, 1, 0.3), (16, 5, 0.05), (28, 3, 0.05), (48, 2, 0.05)
# A pair matches if it differs by at most this share of what the set's unrelated neighbours do.
MOST_DIFFERENCE, THRESHOLD_RANGE = 0.25, (0.72, 0.96)

BACKGROUND_PAIRS = 256
MOST_WARP = 0.35  # The alignment stretches, and shifts by half a side, at most this share.
PAIR_BUDGET, LEAST_NEIGHBOURS, MOST_NEIGHBOURS = 40_000, 2, 12
KEY_SIDE, KEY_AXES = 10, 48  # of the descriptor that proposes neighbours
# Up to MOST_CROPPED images, these crops of each also propose neighbours: top, left and size.
CROPS = [(0.0, 0.0, 1.0), *((y, x, 0.85) for y in (0, 0.075, 0.15) for x in (0, 0.075, 0.15))]
MOST_CROPPED = 10_000
MEAN_SAMPLE = 2000
BATCH, BATCH_PIXELS = 96, 2**16  # of images, and of pairs


class Matches(NamedTuple):
    pairs: Array  # M×2 row numbers
    correlations: Array

    @property
    def image_count(self) -> int:
        return len(np.unique(self.pairs))


def find_lookalikes(*sets: Dataset) -> Matches:
    """The pairs of look-alikes among these images, numbered through the sets in turn.

    Of several large sets, only the images of the last are looked up.
    """
    thumbnails = np.concatenate([_thumbnails(images) for images in sets])
    some = thumbnails[sample(len(thumbnails), MEAN_SAMPLE, 0)]
    # The mean of few images is mostly those images, so it is shrunk.
    means = {s: _detail(some, s).sum(axis=0) / (len(some) + 10) for s in (KEY_SIDE, *SIDES)}

    def detail(rows: Array, side: int) -> Array:
        return _detail(thumbnails[rows], side) - means[side]

    def keys_of(rows: Array) -> Array:
        crops = CROPS if len(thumbnails) <= MOST_CROPPED else CROPS[:1]
        keys = [_detail(thumbnails[rows], KEY_SIDE, crop) - means[KEY_SIDE] for crop in crops]
        return np.stack(keys, axis=1).reshape(len(rows), len(crops), -1)

    keys = collect(keys_of, len(thumbnails), BATCH, "comparing images")

    def correlate(pairs: Array, threshold: float) -> Array:
        """Each pair's correlation once aligned, or 0 if it was given up as too far below this."""
        found, warps = np.zeros(len(pairs)), np.zeros((len(pairs), 4), np.float32)

        def align(side: int, steps: int, which: Array) -> Array:
            images, places = np.unique(pairs[which].ravel(), return_inverse=True)
            first, second = detail(images, side)[places.reshape(-1, 2).T]
            warps[which], correlations = _align(first, second, warps[which], steps)
            return correlations

        alive = np.arange(len(pairs))
        for side, steps, slack in ROUNDS:
            if len(alive):
                work, batch = partial(align, side, steps), BATCH_PIXELS // side**2
                correlations = collect(work, alive, batch, "aligning")
                found[alive] = correlations * (kept := correlations > threshold - slack)
                alive = alive[kept]
        return found

    keys, count = _unit_axes(keys), len(keys)
    near = _neighbours(keys, sample(count, BACKGROUND_PAIRS, 0), MOST_NEIGHBOURS)
    usual = correlate(near[sample(len(near), BACKGROUND_PAIRS, 0)], -1)
    background = np.quantile(usual, 0.3) if len(usual) else 0
    threshold = float(np.clip(1 - MOST_DIFFERENCE * (1 - background), *THRESHOLD_RANGE))
    queries = np.arange(count - len(sets[-1]) if count > MOST_CROPPED else 0, count)
    pairs = _neighbours(keys, queries, max(LEAST_NEIGHBOURS, PAIR_BUDGET // count))
    found = correlate(pairs, threshold)
    return Matches(pairs[found > threshold], found[found > threshold])


def _thumbnails(images: Dataset) -> Array:
    """uint8 N × side × side, each stretched to its own range."""
    preprocessing = Preprocessing((SIDES[-1], SIDES[-1]), 1, "stretch")

    def read(rows: Array) -> Array:
        gray = images[rows].load(preprocessing, LOOKED_AT)[:, 0]
        gray -= gray.min(axis=(1, 2), keepdims=True)
        return np.rint(255 * gray / gray.max(axis=(1, 2), keepdims=True).clip(1e-30)).astype("u1")

    return collect(read, len(images), 64, "reading thumbnails")


@cache
def _blur(old: int, new: int, deviation: float, start: float = 0, share: float = 1) -> Array:
    """new × old: a Gaussian of this many new pixels, over a share of the side from `start` on."""
    distances = ((np.arange(old) + 0.5) / old - start) * new / share - (
        np.arange(new)[:, None] + 0.5
    )
    weights = np.exp(-0.5 * (distances / deviation) ** 2)
    weights[weights < 1e-6] = 0  # Subnormal numbers are slow.
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _detail(thumbnails: Array, side: int, crop: tuple[float, float, float] = CROPS[0]) -> Array:
    """float32 N × side × side: band-passed, and brought to even local contrast."""
    down, across = (_blur(SIDES[-1], side, 0.8, start, crop[2]) for start in crop[:2])
    small, surround = down @ thumbnails.astype(np.float32) @ across.T, _blur(side, side, 2.5)
    detail = small - surround @ small @ surround.T
    spread = np.sqrt(surround @ np.square(detail) @ surround.T)
    return detail / (spread + 0.3 * spread.mean(axis=(1, 2), keepdims=True) + 0.05)


def _unit_axes(keys: Array) -> Array:
    keys = keys @ np.linalg.eigh(keys[:, 0].T @ keys[:, 0])[1][:, -KEY_AXES:]
    return keys / np.linalg.norm(keys, axis=2, keepdims=True).clip(1e-20)


def _neighbours(keys: Array, queries: Array, shares: int) -> Array:
    """M×2 distinct pairs, from keys N × crops × D of which the first crop is the whole image.

    The images are dealt into a few shares. Each query is paired with its nearest in every share.
    """
    count, shares = len(keys), min(len(keys), shares, MOST_NEIGHBOURS)
    parts = [np.ascontiguousarray(keys[first::shares, 0].T) for first in range(shares)]

    def nearest(rows: Array) -> Array:
        found = np.empty((len(rows), shares), np.int64)
        for first, part in enumerate(parts):
            products = reduce(np.maximum, (crop @ part for crop in keys[rows].swapaxes(0, 1)))
            own = np.flatnonzero(rows % shares == first)
            products[own, rows[own] // shares] = -np.inf
            found[:, first] = products.argmax(axis=1) * shares + first
        return found

    others = collect(nearest, queries, 64, "comparing images").ravel()
    pairs = np.sort([queries.repeat(shares), others], axis=0)
    codes = np.unique((pairs[0] * count + pairs[1])[pairs[0] < pairs[1]])
    return np.stack(np.divmod(codes, count), axis=1)


def _align(first: Array, second: Array, warps: Array, steps: int) -> tuple[Array, Array]:
    """Refine warps N×4 by Gauss-Newton steps, and correlate the images where they overlap.

    A warp is a stretch and a shift for the rows, and then for the columns. Each image of a pair
    takes half of it, in opposite directions.
    """
    count, side = len(first), first.shape[1]
    places = np.linspace(-1, 1, side, dtype=np.float32)
    best, best_warps = np.full(count, -1, np.float32), warps
    for step in range(steps + 1):
        (a, inside_a), (b, inside_b) = _warped(first, warps / 2), _warped(second, -warps / 2)
        inside = inside_a & inside_b
        a, b = _unit(a * inside), _unit(b * inside)
        correlations = np.einsum("nyx,nyx->n", a, b)
        best_warps = np.where((correlations > best)[:, None], warps, best_warps)
        best = np.maximum(best, correlations)
        if step < steps:
            down, across = (
                each * inside for each in np.gradient(a + b, 4 / (side - 1), axis=(1, 2))
            )
            slopes = np.stack([down * places[:, None], down, across * places, across], axis=1)
            slopes = slopes.reshape(count, 4, -1)
            normal = slopes @ slopes.transpose(0, 2, 1) + 1e-3 * np.eye(4, dtype=np.float32)
            change = np.linalg.solve(normal, slopes @ (b - a).reshape(count, -1, 1))[..., 0]
            warps = (warps + change).clip(-MOST_WARP, MOST_WARP)
    return best_warps, best


def _warped(images: Array, warps: Array) -> tuple[Array, Array]:
    """Images resampled bilinearly, and which of their pixels came from within them."""
    half, grid = (images.shape[1] - 1) / 2, np.arange(images.shape[1], dtype=np.float32)
    y, x = (grid + warps[:, [k]] * (grid - half) + warps[:, [k + 1]] * half for k in (0, 2))
    down, across = (_linear_weights(at) for at in (y, x))
    inside = (abs(y - half) <= half)[:, :, None] & (abs(x - half) <= half)[:, None]
    return down @ images @ across.transpose(0, 2, 1), inside


def _linear_weights(places: Array) -> Array:
    """N × side × side: each pixel's weight at each of the places N × side."""
    weights = np.zeros((places.size, places.shape[1] + 4), np.float32)
    padded = places.clip(-2, places.shape[1]).ravel() + 2
    at = np.arange(0, weights.size, weights.shape[1]) + (before := padded.astype(int))
    weights.ravel()[at], weights.ravel()[at + 1] = 1 - (padded - before), padded - before
    return weights.reshape(*places.shape, -1)[:, :, 2:-2]


def _unit(images: Array) -> Array:
    return images / np.sqrt(np.einsum("nyx,nyx->n", images, images)).clip(1e-3)[:, None, None]
