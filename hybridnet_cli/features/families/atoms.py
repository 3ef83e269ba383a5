"""Atoms: typical whitened patches, learned without labels, and images' responses to them.

After Coates, Lee and Ng (2011), and Thiry, Arbel, Belilovsky and Oyallon (2021).
"""

from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybridnet_cli.features.families.base import Tensor
from hybridnet_cli.features.families.layers import Layer
from hybridnet_cli.kernels.convolve import make_taps, to_bundles
from hybridnet_cli.kernels.rectify import rectified_sums
from hybridnet_cli.runtime.arrays import Array, batches, like
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.settings.fields import Size

PATCHES_PER_ATOM, LEAST_PATCHES = 100, 20_000
ROUNDS, ASSIGNED_AT_ONCE = 8, 1536  # of k-means
FLOOR = 0.2  # Contrast below this share of the whole image's is not raised further.
ROUNDING = 1e-5  # Nor is that below this share of its brightness, or flat ground would respond.
WHITENING_FLOOR = 0.1  # Nor are directions with less than this share of the mean variance.


def learn_atoms(
    images: Array, patch: Size, atom_count: int, seed: int, turns: int = 1, floor: float = FLOOR
) -> Layer:
    """Filters with the whitening folded in, whose responses have unit variance.

    With 4 turns, each quarter of the atoms is the quarter before it, turned by 90 degrees.
    """
    random = np.random.default_rng(seed)
    windows = sliding_window_view(images, patch, axis=(2, 3))
    count = max(LEAST_PATCHES, PATCHES_PER_ATOM * atom_count)
    n, y, x = (random.integers(0, windows.shape[axis], count) for axis in (0, 2, 3))
    patches = windows[n, :, y, x].reshape(count, -1)
    patches -= patches.mean(axis=1, keepdims=True)
    patches *= _gain(patches.var(axis=1), floor**2 * images.var(axis=(1, 2, 3))[n])[:, None]
    places = np.arange(patches.shape[1]).reshape(-1, *patch)
    orders = [np.rot90(places, turn, (1, 2)).ravel() for turn in range(turns)]
    moments = patches.T.astype(np.float64) @ patches / count
    turned = [moments[np.ix_(order, order)] for order in orders]
    energy, axes = np.linalg.eigh(np.mean(turned, axis=0))
    whitening = axes / np.sqrt(abs(energy) + (WHITENING_FLOOR * energy.mean() or 1)) @ axes.T
    whitened = patches @ whitening.astype(np.float32)
    atoms = _spherical_kmeans(whitened, atom_count, orders, random) @ whitening
    atoms -= atoms.mean(axis=1, keepdims=True)
    atoms /= np.sqrt(np.mean(np.square(patches[:LEAST_PATCHES] @ atoms.T))) or 1
    return Layer(atoms.reshape(len(atoms), -1, *patch), np.zeros(len(atoms)))


def contrast_gains(images: Array, patch: Size, floor: float = FLOOR) -> Array:
    """N×1×H×W: the factor that gives the patch at each pixel unit contrast; 0 at the border."""
    gains = np.zeros((len(images), *images.shape[2:]), np.float32)
    centred = images - (level := images.mean(axis=(1, 2, 3), keepdims=True))
    squares = np.square(centred).mean(axis=1)
    variance = _box_means(squares, patch) - np.square(_box_means(centred.mean(axis=1), patch))
    inner = gains[:, patch[0] // 2 :, patch[1] // 2 :][:, : variance.shape[1], : variance.shape[2]]
    overall = squares.mean(axis=(1, 2), keepdims=True)
    inner[:] = _gain(variance, floor**2 * overall + (ROUNDING * level[:, 0]) ** 2)
    return gains[:, None]


@cache
def tiling(side: int, patch: int, tile: int) -> Array:
    """tiles × side: each pixel's weight in the mean of a tile. The border belongs to none."""
    inner = side - patch + 1
    count = max(1, inner // tile)
    members = np.zeros((count, side), np.float32)
    members[np.arange(inner) * count // inner, np.arange(inner) + patch // 2] = 1
    return members / members.sum(axis=1, keepdims=True)


def tile_means(images: Any, atoms: Layer, threshold: float, tile: int, floor: float = FLOOR) -> Any:
    """N×h×w×(atoms · 2): rectified responses, averaged over tiles of about tile×tile pixels.

    `images` is a tensor or an array.
    """
    count, size, patch = images.shape[0], images.shape[2:], atoms.weights.shape[2:]
    down, across = (tiling(*sides, tile) for sides in zip(size, patch, strict=True))
    if not isinstance(images, np.ndarray):
        rectified = torch_rectified(images, atoms, threshold, floor).unflatten(2, size)
        return (like(images, down) @ rectified @ like(images, across).T).permute(0, 2, 3, 1)
    regions = np.add.outer(down.argmax(axis=0) * len(across), across.argmax(axis=0))
    gains = to_bundles(contrast_gains(np.ascontiguousarray(images), patch, floor))
    taps = make_taps(*atoms, factorize=False)
    sums = rectified_sums(to_bundles(images), gains, taps, threshold, regions, count)
    shares = np.outer(down.max(axis=1), across.max(axis=1))[..., None]
    return sums.reshape(count, len(down), len(across), -1) * shares


def torch_rectified(images: Tensor, atoms: Layer, threshold: float, floor: float = FLOOR) -> Tensor:
    """N × (atoms · 2) × pixels: what `rectified_sums` adds up."""
    import torch
    from torch.nn.functional import avg_pool2d, pad

    from hybridnet_cli.features.families.torch_ops import correlate

    rows, columns = patch = tuple(atoms.weights.shape[2:])
    centred = images - (level := images.mean(dim=(1, 2, 3), keepdim=True))
    means, squares = (maps.mean(dim=1, keepdim=True) for maps in (centred, centred.square()))
    variance = avg_pool2d(squares, patch, 1) - avg_pool2d(means, patch, 1).square()
    least = floor**2 * squares.mean(dim=(2, 3), keepdim=True) + (ROUNDING * level) ** 2
    spread = (variance.relu() + least).sqrt()
    gains = torch.where(spread > 0, 1 / spread, 0)
    gains = pad(gains, (columns // 2, (columns - 1) // 2, rows // 2, (rows - 1) // 2))
    scaled = correlate(images, *atoms) * gains.flatten(2)
    return torch.stack([scaled, -scaled], dim=2).flatten(1, 2).sub_(threshold).relu_()


def _gain(variance: Array, least: Array) -> Array:
    spread = np.sqrt(np.maximum(variance, 0) + least)
    return np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)


def _box_means(planes: Array, box: Size) -> Array:
    down, across = planes.shape[1] - box[0] + 1, planes.shape[2] - box[1] + 1
    lines = reduce(np.add, (planes[:, y : y + down] for y in range(box[0])))
    return reduce(np.add, (lines[:, :, x : x + across] for x in range(box[1]))) / (box[0] * box[1])


def _spherical_kmeans(
    points: Array, count: int, orders: list[Array], random: np.random.Generator
) -> Array:
    """Unit vectors by spherical k-means in which a point and its negative are alike.

    They come in equal parts, which are the first part with its columns in each of the `orders`.
    """
    lines = random.standard_normal((count, points.shape[1]), np.float32)
    columns = np.ascontiguousarray(points.T)

    def assign(batch: slice) -> tuple[Array, Array]:
        """Each point's nearest line, and its product with that."""
        products = points[batch] @ lines.T
        nearest = np.abs(products).argmax(axis=1)
        return nearest, products[np.arange(len(nearest)), nearest]

    def tied(loose: Array) -> Array:
        parts = zip(np.split(loose, len(orders)), orders, strict=True)
        first = reduce(np.add, (part[:, order.argsort()] for part, order in parts))
        first /= np.linalg.norm(first, axis=1, keepdims=True)
        return np.concatenate([first[:, order] for order in orders])

    for _ in range(ROUNDS):
        lines = tied(lines)
        parts = in_threads(assign, batches(len(points), ASSIGNED_AT_ONCE))
        nearest, products = map(np.concatenate, zip(*parts, strict=True))
        lines += np.stack([np.bincount(nearest, x * products, count) for x in columns], axis=1)
    return tied(lines)
