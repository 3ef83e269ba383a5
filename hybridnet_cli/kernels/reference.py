"""Plain versions of the kernels, which define the results that tests hold the kernels to."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybridnet_cli.runtime.arrays import Array, code_type, constant_like


def patch_moments(images: Array, patch: tuple[int, int]) -> tuple[int, Array, Array]:
    """Return the number of patches p in images N×C×H×W, and the sums Σp and Σppᵀ."""
    windows = sliding_window_view(images.astype(np.float64), patch, axis=(2, 3))
    patches = windows.transpose(0, 2, 3, 1, 4, 5).reshape(-1, images.shape[1] * np.prod(patch))
    return len(patches), patches.sum(axis=0), patches.T @ patches


def convolve(images: Array, weights: Array, bias: Array) -> Array:
    """Return the responses N×L×H×W: the zero-padded, same-size correlation plus the bias."""
    rows, columns = weights.shape[2:]
    padding = [(0, 0), (0, 0), (rows // 2, (rows - 1) // 2), (columns // 2, (columns - 1) // 2)]
    padded = np.pad(images.astype(np.float64), padding)
    windows = sliding_window_view(padded, (rows, columns), axis=(2, 3))
    return np.einsum("ncyxij,lcij->nlyx", windows, weights, optimize=True) + bias[:, None, None]


def convolve_and_hash(images: Array, weights: Array, bias: Array, thresholds: Array) -> Array:
    """Return the codes N×H×W, with a bit for each response that exceeds its image's threshold."""
    bits = convolve(images, weights, bias) > thresholds[:, None, None, None]
    bit_values = 2 ** np.arange(len(weights))[::-1]
    return np.einsum("nlyx,l->nyx", bits, bit_values).astype(code_type(len(weights)))


def block_histograms(
    codes: Array, corners: Array, pixels: Array, cells: Array, shape: tuple[int, int, int]
) -> Array:
    """Return the counts N × cells × maps × bins, where a cell is the maximum of its blocks."""
    count, map_count = codes.shape[:2]
    out = np.zeros((count, *shape), int)
    for n, m, block in np.ndindex(count, map_count, len(corners)):
        block_codes = codes[n, m].ravel()[corners[block] + pixels]
        counts = np.bincount(block_codes, minlength=out.shape[-1])
        block_cells = cells[block] if cells.size else [block]
        for cell in block_cells:
            out[n, cell, m] = np.maximum(out[n, cell, m], counts)
    return out


def rectified_sums(
    images: Array, gains: Array, weights: Array, threshold: float, regions: Array
) -> Array:
    """Sum max(0, ±gain·response − threshold) over each region, giving N × regions × (L · 2)."""
    scaled = convolve(images, weights, np.zeros(len(weights))) * gains
    rectified = np.maximum(0, np.stack([scaled, -scaled], axis=2) - threshold)
    masks = regions == np.arange(regions.max() + 1)[:, None, None]
    return np.einsum("nlsyx,ryx->nrls", rectified, masks).reshape(len(images), len(masks), -1)


def halved_energies(image: Array) -> Array:
    """Return the mean squares over 2×2 pixels of how far an image is above and below its blur."""
    padded = np.pad(image.astype(np.float64), [(0, 0), (1, 1), (1, 1)], "edge")
    weights = np.outer([1, 2, 1], [1, 2, 1]) / 16
    blurred = (sliding_window_view(padded, (3, 3), axis=(1, 2)) * weights).sum(axis=(3, 4))
    squares = np.square(np.concatenate([image - blurred, blurred - image]).clip(0))
    _, height, width = image.shape
    even = np.pad(squares, [(0, 0), (0, height % 2), (0, width % 2)], "edge")
    return sliding_window_view(even, (2, 2), axis=(1, 2))[:, ::2, ::2].mean(axis=(3, 4))


def inverse_roots(matrices: Any, steps: Array) -> Any:
    """Approximate the inverse square roots of matrices N×n×n by Newton-Schulz iteration.

    The result has the type of `matrices`. They may be a tensor, as this version also serves torch.
    """
    identity = constant_like(matrices, np.eye(matrices.shape[1]))
    root = None
    for number, (a, b) in enumerate(steps.tolist(), 1):
        step = a * identity - b * matrices
        root = step if root is None else root @ step
        if number < len(steps):
            matrices = step @ matrices @ step
    return root


def descend(features: Array, order: Array, signs: Array, c: float) -> tuple[Array, Array, Array]:
    """Take a step of dual coordinate descent for each image in `order`, starting from zero.

    Returns alpha, the weights and the bias.
    """
    rows = np.hstack([features, np.ones((len(features), 1))])
    alpha = np.zeros(signs.shape)
    weights = np.zeros((rows.shape[1], signs.shape[1]))
    for n in order:
        gradient = signs[n] * (rows[n] @ weights) - 1 + alpha[n] / (2 * c)
        curvature = rows[n] @ rows[n] + 1 / (2 * c)
        step = np.maximum(-alpha[n], -gradient / curvature)
        alpha[n] += step
        weights += np.outer(rows[n], step * signs[n])
    return alpha, weights[:-1], weights[-1]
