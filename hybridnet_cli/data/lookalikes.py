"""Finding retakes: images of one thing under another exposure, crop, size, compression or turn.

Coarse thumbnails propose a few neighbours for each image. Each such pair is then aligned by a
shift, a stretch and a small turn, from coarse to fine, and its fine detail is correlated. Local
contrast makes that blind to exposure. What all images of a set share is taken out first. No label
is used.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import LOOKED_AT, Dataset
from hybridnet_cli.data.groups import components
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.sampling import ranks_in_order, sample
from hybridnet_cli.runtime.threads import collect, in_threads

SIDES = 16, 28, 48  # of the thumbnails, from coarse to fine
# Each round of alignment: its side, its steps, and the correlation below which a pair is given up.
ROUNDS = (16, 1, 0.4), (16, 5, 0.65), (28, 3, 0.65), (48, 2, 0)
LEAST_CORRELATION = 0.72  # of retakes
# Retakes differ by at most this share of what the likest other image differs from them.
MOST_DIFFERENCE = 0.6
MOST_WARP = 0.35  # The alignment stretches, and shifts by half a side, at most this share.
KEY_SIDE, KEY_AXES = 10, 48  # of the descriptor that proposes neighbours
NEIGHBOURS = 16  # that are listed for each image
PROPOSALS, MOST_PASSES = 3, 6  # In a pass, each chain of look-alikes is compared with so many.
# The crops that also propose neighbours, in sets up to MOST_CROPPED: top, left and size.
CROPS = [(0.0, 0.0, 1.0), *((y, x, 0.85) for y in (0, 0.075, 0.15) for x in (0, 0.075, 0.15))]
MOST_CROPPED = 2000
CELL_IMAGES = 1500  # A larger set is divided into cells of like images, of about this size.
TURNS = 8  # quarter turns, then the same of the mirror image
MEAN_SAMPLE = 2000
BATCH, BATCH_PIXELS = 96, 2**16  # of images, and of pairs


class Matches(NamedTuple):
    """The pairs that were compared, the likest first."""

    pairs: Array  # M×2 row numbers
    correlations: Array


def compare_neighbours(images: Dataset) -> Matches:
    """Compare each image with its likest, and each chain of look-alikes with its likest others."""
    thumbnails = _Thumbnails(images)
    proposed, turns = thumbnails.neighbours()
    correlations = np.full(len(proposed), np.nan)
    chains = np.arange(len(images))
    growing = np.ones(len(images), bool)
    for _ in range(MOST_PASSES):
        first, second = chains[proposed.T]
        waiting = np.flatnonzero(np.isnan(correlations) & (first != second) & growing[first])
        chosen = waiting[ranks_in_order(first[waiting], np.arange(len(waiting)))[0] < PROPOSALS]
        if not len(chosen):
            break
        codes = np.sort(proposed[chosen]) @ [len(images), 1]
        _, distinct, places = np.unique(codes, return_index=True, return_inverse=True)
        compared = chosen[distinct]
        correlations[chosen] = thumbnails.correlate(proposed[compared], turns[compared])[places]
        chains = components(len(images), proposed[correlations > LEAST_CORRELATION])
        linked = chosen[correlations[chosen] > LEAST_CORRELATION]
        growing = np.isin(np.arange(len(images)), chains[proposed[linked, 0]])
    order = np.argsort(-correlations, kind="stable")[: np.count_nonzero(~np.isnan(correlations))]
    pairs = np.sort(proposed[order])
    distinct = np.sort(np.unique(pairs, return_index=True, axis=0)[1])
    return Matches(pairs[distinct], correlations[order][distinct])


def retake_sets(matches: Matches, count: int) -> list[list[int]]:
    """The sets of images that are far more like each other than like any other.

    Plain images, such as digits, look alike too, but no more than their other neighbours do.
    The sets come from single linkage, so two either nest or are apart.
    """
    members = {row: [row] for row in range(count)}
    owner, spread, retakes = list(range(count)), [0.0] * count, list[list[int]]()

    def close(chain: int, gap: float) -> None:
        tight = spread[chain] <= min(1 - LEAST_CORRELATION, MOST_DIFFERENCE * gap)
        if tight and len(members[chain]) > 1:
            retakes.append(members[chain].copy())

    for pair, correlation in zip(matches.pairs.tolist(), matches.correlations, strict=True):
        small, large = sorted((owner[row] for row in pair), key=lambda chain: len(members[chain]))
        if small != large:
            close(small, 1 - correlation)
            close(large, 1 - correlation)
            for row in members[small]:
                owner[row] = large
            members[large] += members.pop(small)
            spread[large] = max(1 - correlation, 1e-4)
    for chain in members:
        close(chain, 1)
    return retakes


class _Thumbnails:
    def __init__(self, images: Dataset) -> None:
        preprocessing = Preprocessing((SIDES[-1], SIDES[-1]), 1, "stretch")

        def read(rows: Array) -> Array:
            gray = images[rows].load(preprocessing, LOOKED_AT)[:, 0]
            gray -= gray.min(axis=(1, 2), keepdims=True)
            gray /= gray.max(axis=(1, 2), keepdims=True).clip(1e-30)
            return np.rint(255 * gray).astype("u1")

        self._pixels = collect(read, len(images), 64, "reading thumbnails")
        sampled = self._pixels[sample(len(images), MEAN_SAMPLE, 0)]
        weight = len(sampled) + 10  # This shrinks the mean of few images, which is mostly them.
        self._means = {s: _detail(sampled, s).sum(axis=0) / weight for s in (KEY_SIDE, *SIDES)}

    def neighbours(self) -> tuple[Array, Array]:
        """M×2 pairs, the likest first, and the turn that makes each first like its second."""
        count, mean = len(self._pixels), self._means[KEY_SIDE]
        crops = CROPS if count <= MOST_CROPPED else CROPS[:1]

        def keys(rows: Array, crops: list[tuple[float, float, float]], turns: int) -> Array:
            """rows × turns × crops × D."""
            details = np.stack([_detail(self._pixels[rows], KEY_SIDE, crop) for crop in crops], 1)
            turned = np.stack([_turned(details, turn) - mean for turn in range(turns)], 1)
            return turned.reshape(len(rows), turns, len(crops), -1)

        whole = keys(sample(count, MEAN_SAMPLE, 0), CROPS[:1], 1)[:, 0, 0]
        axes = np.linalg.eigh(whole.T @ whole)[1][:, -KEY_AXES:]
        queries = collect(lambda rows: keys(rows, crops, TURNS) @ axes, count, BATCH, "comparing")
        queries /= np.linalg.norm(queries, axis=-1, keepdims=True).clip(1e-20)
        targets = queries[:, 0, 0]

        def nearest(rows: Array, among: Array) -> Array:
            """Rows of: an image, a neighbour, the turn, and their likeness."""
            products = queries[rows].reshape(-1, KEY_AXES) @ targets[among].T
            products = products.reshape(len(rows), -1, len(among))
            likeness, at = products.max(axis=1), np.arange(len(rows))[:, None]
            most = min(NEIGHBOURS + 1, len(among))
            others = np.argpartition(likeness, -most)[:, -most:]
            turns = products[at, :, others].argmax(axis=2) // len(crops)
            columns = rows[:, None], among[others], turns, likeness[at, others]
            return np.stack(np.broadcast_arrays(*columns), axis=2).reshape(-1, 4)

        cells = _cells(queries)
        tasks = [(rows[b], among) for rows, among in cells for b in batches(len(rows), 16)]
        listed = np.concatenate(list(in_threads(lambda task: nearest(*task), tasks)))
        listed = listed[listed[:, 0] != listed[:, 1]]
        listed = listed[np.argsort(-listed[:, 3], kind="stable")].astype(int)
        return listed[:, :2], listed[:, 2]

    def correlate(self, pairs: Array, turns: Array) -> Array:
        """Each pair's correlation once aligned, or 0 if it was given up."""
        results, warps = np.zeros(len(pairs)), np.zeros((len(pairs), 5), np.float32)

        def align(side: int, steps: int, which: Array) -> Array:
            first, second = (_detail(self._pixels[rows], side) for rows in pairs[which].T)
            for turn in range(1, TURNS):
                first[turns[which] == turn] = _turned(first[turns[which] == turn], turn)
            mean = self._means[side]
            warps[which], correlations = _align(first - mean, second - mean, warps[which], steps)
            return correlations

        alive = np.arange(len(pairs))
        for side, steps, least in ROUNDS:
            if len(alive):
                work, batch = partial(align, side, steps), BATCH_PIXELS // side**2
                correlations = collect(work, alive, batch, "aligning")
                results[alive] = correlations * (kept := correlations > least)
                alive = alive[kept]
        return results


def _cells(keys: Array) -> Iterator[tuple[Array, Array]]:
    """For each cell: the images nearest its centre, and those nearest or second nearest it.

    `keys` is N × turns × crops × D. So the time grows with the images, and not with their square.
    """
    centres = keys[sample(len(keys), max(1, len(keys) // CELL_IMAGES), 0), 0, 0]
    nearest = np.argsort(-(keys[:, :, 0] @ centres.T).max(axis=1))[:, :2]
    for cell in range(len(centres)):
        yield np.flatnonzero(nearest[:, 0] == cell), np.flatnonzero((nearest == cell).any(axis=1))


def _turned(planes: Array, turn: int) -> Array:
    return np.rot90(planes[..., ::-1] if turn >= 4 else planes, turn, (-2, -1))


@cache
def _blur(old: int, new: int, deviation: float, start: float = 0, share: float = 1) -> Array:
    """new × old: a Gaussian of this many new pixels, over a share of the side from `start` on."""
    places = ((np.arange(old) + 0.5) / old - start) * new / share
    distances = places - (np.arange(new)[:, None] + 0.5)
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


def _align(first: Array, second: Array, warps: Array, steps: int) -> tuple[Array, Array]:
    """Refine warps N×5 by Gauss-Newton steps, and correlate the images where they overlap.

    A warp is a stretch and a shift for the rows, the same for the columns, and a small turn. Each
    image of a pair takes half of it, in opposite directions.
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
            gradients = np.gradient(a + b, 4 / (side - 1), axis=(1, 2))
            down, across = (gradient * inside for gradient in gradients)
            turn = down * places - across * places[:, None]
            slopes = np.stack([down * places[:, None], down, across * places, across, turn], axis=1)
            slopes = slopes.reshape(count, 5, -1)
            normal = slopes @ slopes.transpose(0, 2, 1) + 1e-3 * np.eye(5, dtype=np.float32)
            change = np.linalg.solve(normal, slopes @ (b - a).reshape(count, -1, 1))[..., 0]
            warps = (warps + change).clip(-MOST_WARP, MOST_WARP)
    return best_warps, best


def _warped(images: Array, warps: Array) -> tuple[Array, Array]:
    """Images resampled bilinearly, and which of their pixels came from within them."""
    count, side = images.shape[:2]
    half = np.float32((side - 1) / 2)
    grid = np.arange(side, dtype=np.float32) - half
    stretch_y, shift_y, stretch_x, shift_x, turn = warps.T[:, :, None, None]
    y = (1 + stretch_y) * grid[:, None] + shift_y * half + turn * grid
    x = (1 + stretch_x) * grid + shift_x * half - turn * grid[:, None]
    inside = (abs(y) <= half) & (abs(x) <= half)
    (down, top), (across, left) = (np.modf((at + half).clip(0, side - 1.001)) for at in (y, x))
    corners = (top * side + left).astype(int) + side**2 * np.arange(count)[:, None, None]
    a, b, c, d = (images.ravel()[step:].take(corners) for step in (0, 1, side, side + 1))
    upper, lower = a + across * (b - a), c + across * (d - c)
    return upper + down * (lower - upper), inside


def _unit(images: Array) -> Array:
    return images / np.sqrt(np.einsum("nyx,nyx->n", images, images)).clip(1e-3)[:, None, None]
