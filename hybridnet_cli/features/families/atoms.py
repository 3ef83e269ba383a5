"""Atoms, which are typical whitened patches learned without labels, and the responses to them.

The method follows Coates, Lee and Ng (2011), and Thiry, Arbel, Belilovsky and Oyallon (2021).
"""

from functools import cache, partial, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybridnet_cli.features.families.base import Tensor
from hybridnet_cli.features.families.layers import Layer
from hybridnet_cli.kernels.convolve import make_taps, to_bundles
from hybridnet_cli.kernels.rectify import rectified_sums
from hybridnet_cli.runtime.arrays import Array, batches, constant_like
from hybridnet_cli.runtime.threads import in_threads
from hybridnet_cli.settings.fields import Size

# More patches and more rounds of k-means settle the atoms better, and take longer.
PATCHES_PER_ATOM = 100
MIN_PATCHES = 20_000
KMEANS_ROUNDS = 8
KMEANS_BATCH = 1536  # A thread assigns this many patches to their atoms at once.

# Patches are scaled to unit contrast and whitened. These floors keep that from amplifying noise.
CONTRAST_FLOOR = 0.2  # a fraction of the whole image's contrast
ROUNDING_FLOOR = 1e-5  # a fraction of the image's brightness, without which flat regions respond
WHITENING_FLOOR = 0.1  # a fraction of the mean variance over all directions


def learn_atoms(
    images: Array,
    patch: Size,
    atom_count: int,
    seed: int,
    turns: int = 1,
    floor: float = CONTRAST_FLOOR,
) -> Layer:
    """Learn atoms, as filters with the whitening folded in, whose responses have unit variance.

    With 4 turns, each quarter of the atoms is the quarter before it, turned by 90 degrees.
    """
    random = np.random.default_rng(seed)
    patch_count = max(MIN_PATCHES, PATCHES_PER_ATOM * atom_count)
    patches = _sample_patches(images, patch, patch_count, floor, random)

    # Turning a flattened patch puts its elements in another order.
    elements = np.arange(patches.shape[1]).reshape(-1, *patch)
    turned_orders = [np.rot90(elements, turn, (1, 2)).ravel() for turn in range(turns)]

    whitening = _whitening_matrix(patches, turned_orders)
    whitened = patches @ whitening.astype(np.float32)
    atoms = _spherical_kmeans(whitened, atom_count, turned_orders, random) @ whitening

    atoms -= atoms.mean(axis=1, keepdims=True)
    deviation = np.sqrt(np.mean(np.square(patches[:MIN_PATCHES] @ atoms.T)))
    atoms /= deviation or 1
    return Layer(atoms.reshape(len(atoms), -1, *patch), np.zeros(len(atoms)))


def _sample_patches(
    images: Array, patch: Size, count: int, floor: float, random: np.random.Generator
) -> Array:
    """Draw patches at random, flatten them, and give each a mean of zero and unit contrast."""
    windows = sliding_window_view(images, patch, axis=(2, 3))
    image_count, _, height, width = windows.shape[:4]
    image_indices = random.integers(0, image_count, count)
    y = random.integers(0, height, count)
    x = random.integers(0, width, count)

    patches = windows[image_indices, :, y, x].reshape(count, -1)
    patches -= patches.mean(axis=1, keepdims=True)
    min_variance = floor**2 * images.var(axis=(1, 2, 3))[image_indices]
    patches *= _gain(patches.var(axis=1), min_variance)[:, None]
    return patches


def _whitening_matrix(patches: Array, turned_orders: list[Array]) -> Array:
    """Return the symmetric (ZCA) matrix that whitens the patches, taken in all their turns."""
    moments = patches.T.astype(np.float64) @ patches / len(patches)
    turned_moments = [moments[np.ix_(order, order)] for order in turned_orders]
    variances, axes = np.linalg.eigh(np.mean(turned_moments, axis=0))
    min_variance = (WHITENING_FLOOR * variances.mean()) or 1
    return (axes / np.sqrt(abs(variances) + min_variance)) @ axes.T


def _spherical_kmeans(
    points: Array, count: int, turned_orders: list[Array], random: np.random.Generator
) -> Array:
    """Find unit centroids by spherical k-means, in which a point and its negative are alike.

    They come in equal parts, which are the first part with its columns in each of the orders.
    """
    centroids = random.standard_normal((count, points.shape[1]), np.float32)
    columns = np.ascontiguousarray(points.T)
    for _ in range(KMEANS_ROUNDS):
        centroids = _tie_turns(centroids, turned_orders)
        point_batches = [points[batch] for batch in batches(len(points), KMEANS_BATCH)]
        assignments = list(in_threads(partial(_assign, centroids), point_batches))
        nearest = np.concatenate([indices for indices, _ in assignments])
        products = np.concatenate([products for _, products in assignments])

        # Each centroid gains its points, weighted by their products with it.
        sums = [np.bincount(nearest, column * products, minlength=count) for column in columns]
        centroids += np.stack(sums, axis=1)
    return _tie_turns(centroids, turned_orders)


def _assign(centroids: Array, points: Array) -> tuple[Array, Array]:
    """Return the index of each point's nearest centroid, and its product with that centroid."""
    products = points @ centroids.T
    nearest = np.abs(products).argmax(axis=1)
    return nearest, products[np.arange(len(nearest)), nearest]


def _tie_turns(centroids: Array, turned_orders: list[Array]) -> Array:
    """Average each centroid with its turned counterparts, and return every turn at unit length."""
    parts = np.split(centroids, len(turned_orders))
    turned_back = [
        part[:, order.argsort()] for part, order in zip(parts, turned_orders, strict=True)
    ]
    upright = reduce(np.add, turned_back)
    upright /= np.linalg.norm(upright, axis=1, keepdims=True)
    return np.concatenate([upright[:, order] for order in turned_orders])


def contrast_gains(images: Array, patch: Size, floor: float = CONTRAST_FLOOR) -> Array:
    """Return the factor that gives the patch at each pixel unit contrast, as N×1×H×W.

    It is 0 at the border, where the patch would cross the edge.
    """
    brightness = images.mean(axis=(1, 2, 3), keepdims=True)
    centred = images - brightness
    squares = np.square(centred).mean(axis=1)
    variance = _box_means(squares, patch) - np.square(_box_means(centred.mean(axis=1), patch))
    image_variance = squares.mean(axis=(1, 2), keepdims=True)
    min_variance = floor**2 * image_variance + (ROUNDING_FLOOR * brightness[:, 0]) ** 2

    top = patch[0] // 2
    left = patch[1] // 2
    height, width = variance.shape[1:]
    gains = np.zeros((len(images), *images.shape[2:]), np.float32)
    gains[:, top : top + height, left : left + width] = _gain(variance, min_variance)
    return gains[:, None]


def _gain(variance: Array, min_variance: Array) -> Array:
    """Return one over the deviation, or 0 where there is no contrast at all."""
    deviation = np.sqrt(np.maximum(variance, 0) + min_variance)
    return np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)


def _box_means(planes: Array, box: Size) -> Array:
    """Return the mean of every box that lies within planes N×H×W."""
    rows, columns = box
    height = planes.shape[1] - rows + 1
    width = planes.shape[2] - columns + 1
    column_sums = reduce(np.add, [planes[:, y : y + height] for y in range(rows)])
    shifted = [column_sums[:, :, x : x + width] for x in range(columns)]
    return reduce(np.add, shifted) / (rows * columns)


@cache
def square_weights(side: int, patch: int, square: int) -> Array:
    """Return each pixel's weight in the mean of each square along one side, as squares × side.

    The border, where a patch would cross the edge, belongs to no square.
    """
    inner_side = side - patch + 1
    square_count = max(1, inner_side // square)
    positions = np.arange(inner_side)
    members = np.zeros((square_count, side), np.float32)
    members[positions * square_count // inner_side, positions + patch // 2] = 1
    return members / members.sum(axis=1, keepdims=True)


def square_means(
    images: Any, atoms: Layer, threshold: float, square: int, floor: float = CONTRAST_FLOOR
) -> Any:
    """Average the rectified responses over squares whose side is about `square` pixels.

    `images` is a tensor or an array N×C×H×W, and the result is N×h×w×(atoms · 2).
    """
    count, _, height, width = images.shape
    patch = atoms.weights.shape[2:]
    down = square_weights(height, patch[0], square)
    across = square_weights(width, patch[1], square)
    if not isinstance(images, np.ndarray):
        rectified = torch_rectified(images, atoms, threshold, floor).unflatten(2, (height, width))
        means = constant_like(images, down) @ rectified @ constant_like(images, across).T
        return means.permute(0, 2, 3, 1)

    regions = np.add.outer(down.argmax(axis=0) * len(across), across.argmax(axis=0))
    gains = to_bundles(contrast_gains(np.ascontiguousarray(images), patch, floor))
    taps = make_taps(atoms.weights, atoms.bias, factorize=False)
    sums = rectified_sums(to_bundles(images), gains, taps, threshold, regions, count)
    pixel_weights = np.outer(down.max(axis=1), across.max(axis=1))[..., None]
    return sums.reshape(count, len(down), len(across), -1) * pixel_weights


def torch_rectified(
    images: Tensor, atoms: Layer, threshold: float, floor: float = CONTRAST_FLOOR
) -> Tensor:
    """Return the rectified responses that `rectified_sums` adds up, as N × (atoms · 2) × pixels."""
    import torch

    from hybridnet_cli.features.families.torch_ops import correlate

    gains = _torch_contrast_gains(images, atoms.weights.shape[2:], floor)
    scaled = correlate(images, atoms.weights, atoms.bias) * gains.flatten(2)
    both_signs = torch.stack([scaled, -scaled], dim=2).flatten(1, 2)
    return both_signs.sub_(threshold).relu_()


def _torch_contrast_gains(images: Tensor, patch: Size, floor: float) -> Tensor:
    """Compute `contrast_gains` in torch."""
    import torch
    from torch.nn.functional import avg_pool2d

    from hybridnet_cli.features.families.torch_ops import pad_for_patch

    brightness = images.mean(dim=(1, 2, 3), keepdim=True)
    centred = images - brightness
    means = centred.mean(dim=1, keepdim=True)
    squares = centred.square().mean(dim=1, keepdim=True)
    variance = avg_pool2d(squares, patch, stride=1) - avg_pool2d(means, patch, stride=1).square()
    image_variance = squares.mean(dim=(2, 3), keepdim=True)
    min_variance = floor**2 * image_variance + (ROUNDING_FLOOR * brightness) ** 2

    deviation = (variance.relu() + min_variance).sqrt()
    return pad_for_patch(torch.where(deviation > 0, 1 / deviation, 0), patch)
