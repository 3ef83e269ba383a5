"""Plain twins of the kernels: the definitions that tests hold them to. One also serves torch."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybridnet_cli.runtime.arrays import Array, code_type, like


def patch_moments(images: Array, patch: tuple[int, int]) -> tuple[int, Array, Array]:
    windows = sliding_window_view(images.astype(np.float64), patch, axis=(2, 3))
    patches = windows.transpose(0, 2, 3, 1, 4, 5).reshape(-1, images.shape[1] * np.prod(patch))
    return len(patches), patches.sum(axis=0), patches.T @ patches


def convolve(images: Array, weights: Array, bias: Array) -> Array:
    patch = weights.shape[2:]
    padding = [(0, 0), (0, 0), *((side // 2, (side - 1) // 2) for side in patch)]
    windows = sliding_window_view(np.pad(images.astype(np.float64), padding), patch, axis=(2, 3))
    return np.einsum("ncyxij,lcij->nlyx", windows, weights, optimize=True) + bias[:, None, None]


def convolve_and_hash(images: Array, weights: Array, bias: Array, zero: Array) -> Array:
    bits = convolve(images, weights, bias) > zero[:, None, None, None]
    places = 2 ** np.arange(len(weights))[::-1]
    return np.einsum("nlyx,l->nyx", bits, places).astype(code_type(len(weights)))


def block_histograms(
    codes: Array, corners: Array, pixels: Array, cells: Array, shape: tuple[int, int, int]
) -> Array:
    out = np.zeros((len(codes), *shape), int)
    for n, m, block in np.ndindex(*codes.shape[:2], len(corners)):
        counts = np.bincount(codes[n, m].ravel()[corners[block] + pixels], minlength=out.shape[-1])
        for cell in cells[block] if cells.size else [block]:
            out[n, cell, m] = np.maximum(out[n, cell, m], counts)
    return out


def rectified_sums(
    images: Array, gains: Array, weights: Array, threshold: float, regions: Array
) -> Array:
    scaled = convolve(images, weights, np.zeros(len(weights))) * gains
    both = np.maximum(0, np.stack([scaled, -scaled], axis=2) - threshold)
    members = regions == np.arange(regions.max() + 1)[:, None, None]
    return np.einsum("nlsyx,ryx->nrls", both, members).reshape(len(images), len(members), -1)


def inverse_roots(matrices: Any, steps: Array) -> Any:
    """In the type of `matrices`, which may also be a tensor."""
    identity, root = like(matrices, np.eye(matrices.shape[1])), None
    for number, (a, b) in enumerate(steps.tolist(), 1):
        step = a * identity - b * matrices
        root = step if root is None else root @ step
        if number < len(steps):
            matrices = step @ matrices @ step
    return root


def descend(rows: Array, order: Array, signs: Array, c: float) -> tuple[Array, Array, Array]:
    """Alpha, weights and bias after one step, from zero, for each of the dense rows in `order`."""
    rows = np.hstack([rows, np.ones((len(rows), 1))])
    alpha, weights = np.zeros(signs.shape), np.zeros((rows.shape[1], signs.shape[1]))
    for n in order:
        gradient = signs[n] * (rows[n] @ weights) - 1 + alpha[n] / (2 * c)
        step = np.maximum(-alpha[n], -gradient / (rows[n] @ rows[n] + 1 / (2 * c)))
        alpha[n] += step
        weights += np.outer(rows[n], step * signs[n])
    return alpha, weights[:-1], weights[-1]
