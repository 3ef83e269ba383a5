"""This module finds retakes, which are near-duplicate images of one thing.

Retakes may differ in exposure, crop, size, compression or orientation. Coarse thumbnails propose
a few neighbours for each image. Each such pair is then aligned by a shift, a stretch and a small
rotation, from coarse to fine, and its fine detail is correlated. Normalising the local contrast
makes that independent of exposure. The mean image of the set is subtracted first, so that what all
images share does not count. No label is used.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.groups import first_linked_images
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.thumbnails import THUMBNAIL_SIDE
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.sampling import ranks_in_order, sample
from hybridnet_cli.runtime.threads import collect, in_threads


class _Crop(NamedTuple):
    """A square part of a thumbnail, in fractions of the thumbnail's side."""

    top: float
    left: float
    size: float


class _Round(NamedTuple):
    """One round of aligning pairs of thumbnails."""

    side: int
    steps: int
    min_correlation: float  # A pair that does not exceed this is given up.


# The coarse rounds are cheap, and discard most pairs. Lower thresholds would miss fewer retakes,
# and send more pairs on to the costly rounds.
ROUNDS = (
    _Round(side=16, steps=1, min_correlation=0.4),
    _Round(side=16, steps=5, min_correlation=0.65),
    _Round(side=28, steps=3, min_correlation=0.65),
    _Round(side=THUMBNAIL_SIDE, steps=2, min_correlation=0),
)
# Retakes correlate at least this well. A lower value finds more of them, and more false pairs.
MIN_CORRELATION = 0.72
# The distance (1 − correlation) between retakes is at most this fraction of their distance to the
# nearest other image. A higher value takes more plain images, such as digits, for retakes.
MAX_DISTANCE_RATIO = 0.6
# The camera counts as fixed if this share of the fine detail is common to all the images. Distinct
# parts of one variant, such as one colour, then look as alike as retakes do.
MIN_SHARED_DETAIL = 0.45
# So a set with this share of the images, and at least so many, is taken for a variant,
MIN_VARIANT_SHARE = 0.15
MIN_VARIANT_IMAGES = 4
# unless its images differ in no more than this share of their detail, as by the sensor's noise.
MAX_NOISE = 0.007
# Each parameter of a warp stays within this: a stretch as a fraction, and a shift as a fraction
# of half a side. A higher limit allows tighter crops, and more matches by chance.
MAX_WARP = 0.35
WARP_PARAMETERS = 5  # `_align` describes them.
ORIENTATIONS = 8  # These are four quarter turns, then the same of the mirror image.

# Neighbours are proposed by a descriptor: the leading principal components of a tiny thumbnail.
# A larger descriptor is more selective, but slower and less tolerant of shifts.
DESCRIPTOR_SIDE = 10
DESCRIPTOR_LENGTH = 48
# Raising any of the next three misses fewer retakes, and takes longer.
NEIGHBOURS = 16  # This many are listed for each image.
PAIRS_PER_PASS = 3  # In one pass, at most this many pairs are aligned for each cluster.
MAX_PASSES = 6

FULL_FRAME = _Crop(0.0, 0.0, 1.0)
CROP_OFFSETS = 0, 0.075, 0.15
CROPS = [FULL_FRAME] + [_Crop(top, left, 0.85) for top in CROP_OFFSETS for left in CROP_OFFSETS]
# In a set of up to this many images, all CROPS propose neighbours. That finds more of the cropped
# retakes, for ten times the comparisons.
MAX_IMAGES_WITH_CROPS = 2000
# A larger set is divided into buckets of similar images, of about this size. Smaller buckets are
# faster to search, and separate more true neighbours.
BUCKET_SIZE = 1500
SAMPLE_SIZE = 2000  # This many images give the mean image and the principal components.
SHARED_DETAIL_IMAGES = 200  # This many tell whether the camera is fixed.

# Larger batches have less overhead, and take more memory on each thread.
DESCRIPTOR_BATCH = 96  # images
SEARCH_BATCH = 16  # images
ALIGNMENT_BATCH_PIXELS = 2**16


class Matches(NamedTuple):
    """The pairs of images that were compared, the most similar first."""

    pairs: Array  # M×2 indices of images
    correlations: Array  # of the detail that is left once the mean image is subtracted
    residual_share: float  # how much of an image's detail that is
    has_fixed_camera: bool


def compare_neighbours(images: Samples) -> Matches:
    """Compare each image with its nearest neighbours.

    Near-duplicates form a cluster, which is then compared with its nearest other images, for as
    long as it keeps growing.
    """
    count = len(images)
    thumbnails = _Thumbnails(images)
    candidates, orientations = thumbnails.nearest_neighbours()
    correlations = np.full(len(candidates), np.nan)  # NaN marks a pair that is not yet compared.
    clusters = np.arange(count)
    is_growing = np.ones(count, bool)

    for _ in range(MAX_PASSES):
        first_clusters, second_clusters = clusters[candidates.T]
        is_apart = first_clusters != second_clusters
        waiting = np.flatnonzero(np.isnan(correlations) & is_apart & is_growing[first_clusters])
        ranks, _ = ranks_in_order(first_clusters[waiting], np.arange(len(waiting)))
        chosen = waiting[ranks < PAIRS_PER_PASS]
        if len(chosen) == 0:
            break

        # Two images may have proposed each other. Such a pair is aligned only once.
        pair_numbers = np.sort(candidates[chosen]) @ [count, 1]
        _, distinct, inverse = np.unique(pair_numbers, return_index=True, return_inverse=True)
        compared = chosen[distinct]
        new_correlations = thumbnails.correlate(candidates[compared], orientations[compared])
        correlations[chosen] = new_correlations[inverse]

        clusters = first_linked_images(count, candidates[correlations > MIN_CORRELATION])
        new_links = chosen[correlations[chosen] > MIN_CORRELATION]
        is_growing = np.isin(np.arange(count), clusters[candidates[new_links, 0]])
    return Matches(*_sorted_pairs(candidates, correlations), *thumbnails.describe_detail())


def _sorted_pairs(candidates: Array, correlations: Array) -> tuple[Array, Array]:
    """List each pair that was compared once, in order of falling correlation."""
    compared_count = np.count_nonzero(~np.isnan(correlations))
    order = np.argsort(-correlations, kind="stable")[:compared_count]  # NaN sorts last.
    pairs = np.sort(candidates[order])
    _, first_occurrences = np.unique(pairs, return_index=True, axis=0)
    distinct = np.sort(first_occurrences)
    return pairs[distinct], correlations[order][distinct]


def retake_sets(matches: Matches, count: int) -> list[list[int]]:
    """Return the sets of images that are far more like each other than like any other image.

    Plain images, such as digits, are also similar, but no more so than their other neighbours.
    The sets come from single-linkage clustering, so any two are either nested or disjoint.
    """
    cluster_of = list(range(count))
    members = {index: [index] for index in range(count)}
    longest_link = [0.0] * count  # by cluster, as a distance of 1 − correlation
    retakes = []
    variant_size = max(MIN_VARIANT_IMAGES, MIN_VARIANT_SHARE * count)

    def is_variant(cluster: int) -> bool:
        differs = longest_link[cluster] * matches.residual_share > MAX_NOISE
        return matches.has_fixed_camera and len(members[cluster]) >= variant_size and differs

    def keep_if_isolated(cluster: int, distance_to_others: float) -> None:
        max_link = min(1 - MIN_CORRELATION, MAX_DISTANCE_RATIO * distance_to_others)
        is_isolated = longest_link[cluster] <= max_link
        if is_isolated and len(members[cluster]) > 1 and not is_variant(cluster):
            retakes.append(members[cluster].copy())

    for pair, correlation in zip(matches.pairs.tolist(), matches.correlations, strict=True):
        clusters = [cluster_of[index] for index in pair]
        smaller, larger = sorted(clusters, key=lambda cluster: len(members[cluster]))
        if smaller == larger:
            continue
        distance = 1 - correlation
        keep_if_isolated(smaller, distance)
        keep_if_isolated(larger, distance)

        for index in members[smaller]:
            cluster_of[index] = larger
        members[larger] += members.pop(smaller)
        longest_link[larger] = max(distance, 1e-4)

    for cluster in members:
        keep_if_isolated(cluster, 1)
    return retakes


class _Thumbnails:
    """Small gray copies of a set's images, which are searched and aligned in their place."""

    def __init__(self, images: Samples) -> None:
        self._pixels = images.thumbnails()
        sampled = self._pixels[sample(len(images), SAMPLE_SIZE, 0)]
        # The mean of a few images resembles each of them, so it is shrunk towards zero.
        divisor = len(sampled) + 10
        sides = {DESCRIPTOR_SIDE} | {alignment.side for alignment in ROUNDS}
        self._means = {side: _detail(sampled, side).sum(axis=0) / divisor for side in sides}

    def describe_detail(self) -> tuple[float, bool]:
        """Return the share of the detail that the mean image leaves, and if the camera is fixed."""
        sampled = self._pixels[sample(len(self._pixels), SHARED_DETAIL_IMAGES, 0)]
        details = _detail(sampled, THUMBNAIL_SIDE)
        energy = max(1e-9, np.square(details).sum())
        residual_share = np.square(details - self._means[THUMBNAIL_SIDE]).sum() / energy

        products_of_pairs = np.square(details.sum(axis=0)).sum() - energy
        shared_detail = products_of_pairs / energy / max(1, len(details) - 1)
        return float(residual_share), bool(shared_detail >= MIN_SHARED_DETAIL)

    def nearest_neighbours(self) -> tuple[Array, Array]:
        """Return M×2 pairs of an image and a neighbour, the most similar first.

        Also return the orientation that makes the first image of each pair most like the second.
        """
        descriptors = self._descriptors()

        tasks = []
        for members, searched in _buckets(descriptors):
            tasks += [(members[batch], searched) for batch in batches(len(members), SEARCH_BATCH)]

        def search(task: tuple[Array, Array]) -> Array:
            queries, searched = task
            return _search(descriptors, queries, searched)

        records = np.concatenate(list(in_threads(search, tasks)))
        records = records[records[:, 0] != records[:, 1]]  # Each image also finds itself.
        records = records[np.argsort(-records[:, 3], kind="stable")].astype(int)
        return records[:, :2], records[:, 2]

    def _descriptors(self) -> Array:
        """Return unit vectors, N × orientations × crops × DESCRIPTOR_LENGTH."""
        count = len(self._pixels)
        crops = CROPS if count <= MAX_IMAGES_WITH_CROPS else [FULL_FRAME]

        sampled = self._variants(sample(count, SAMPLE_SIZE, 0), [FULL_FRAME], 1)[:, 0, 0]
        _, eigenvectors = np.linalg.eigh(sampled.T @ sampled)
        principal_axes = eigenvectors[:, -DESCRIPTOR_LENGTH:]

        def describe(indices: Array) -> Array:
            return self._variants(indices, crops, ORIENTATIONS) @ principal_axes

        descriptors = collect(describe, count, DESCRIPTOR_BATCH, "comparing")
        descriptors /= np.linalg.norm(descriptors, axis=-1, keepdims=True).clip(1e-20)
        return descriptors

    def _variants(self, indices: Array, crops: list[_Crop], orientation_count: int) -> Array:
        """Return tiny centred thumbnails as vectors, N × orientations × crops × pixels."""
        pixels = self._pixels[indices]
        mean = self._means[DESCRIPTOR_SIDE]
        details = np.stack([_detail(pixels, DESCRIPTOR_SIDE, crop) for crop in crops], axis=1)
        oriented = np.stack(
            [_orient(details, orientation) - mean for orientation in range(orientation_count)],
            axis=1,
        )
        return oriented.reshape(len(indices), orientation_count, len(crops), -1)

    def correlate(self, pairs: Array, orientations: Array) -> Array:
        """Return each pair's correlation once it is aligned, or 0 if it was given up."""
        results = np.zeros(len(pairs))
        warps = np.zeros((len(pairs), WARP_PARAMETERS), np.float32)

        def align(side: int, steps: int, batch: Array) -> Array:
            first = _detail(self._pixels[pairs[batch, 0]], side)
            second = _detail(self._pixels[pairs[batch, 1]], side)
            for orientation in range(1, ORIENTATIONS):
                selected = orientations[batch] == orientation
                first[selected] = _orient(first[selected], orientation)

            mean = self._means[side]
            new_warps, correlations = _align(first - mean, second - mean, warps[batch], steps)
            warps[batch] = new_warps
            return correlations

        remaining = np.arange(len(pairs))
        for side, steps, min_correlation in ROUNDS:
            if len(remaining) == 0:
                break
            batch_size = ALIGNMENT_BATCH_PIXELS // side**2
            correlations = collect(partial(align, side, steps), remaining, batch_size, "aligning")
            is_kept = correlations > min_correlation
            results[remaining] = np.where(is_kept, correlations, 0)
            remaining = remaining[is_kept]
        return results


def _buckets(descriptors: Array) -> Iterator[tuple[Array, Array]]:
    """Divide the images among random centres, so that the search takes linear time.

    For each centre, yield the images for which it is the nearest, and the images to search for
    their neighbours: those for which it is the nearest or the second nearest.
    """
    count = len(descriptors)
    bucket_count = max(1, count // BUCKET_SIZE)
    centres = descriptors[sample(count, bucket_count, 0), 0, 0]
    similarities = (descriptors[:, :, 0] @ centres.T).max(axis=1)
    nearest_two = np.argsort(-similarities)[:, :2]
    for bucket in range(len(centres)):
        members = np.flatnonzero(nearest_two[:, 0] == bucket)
        searched = np.flatnonzero((nearest_two == bucket).any(axis=1))
        yield members, searched


def _search(descriptors: Array, queries: Array, searched: Array) -> Array:
    """Find the nearest neighbours of the images `queries` among the images `searched`.

    Return M×4 records, each of an image, a neighbour, the best orientation and their similarity.
    Every orientation and crop of a query is compared with the others as they are.
    """
    crop_count = descriptors.shape[2]
    targets = descriptors[searched, 0, 0]
    products = descriptors[queries].reshape(-1, DESCRIPTOR_LENGTH) @ targets.T
    products = products.reshape(len(queries), -1, len(searched))  # queries × variants × searched
    similarities = products.max(axis=1)

    neighbour_count = min(NEIGHBOURS + 1, len(searched))  # One of them is the image itself.
    nearest = np.argpartition(similarities, -neighbour_count)[:, -neighbour_count:]
    query_rows = np.arange(len(queries))[:, None]
    best_variants = products[query_rows, :, nearest].argmax(axis=2)

    fields = np.broadcast_arrays(
        queries[:, None],
        searched[nearest],
        best_variants // crop_count,
        similarities[query_rows, nearest],
    )
    return np.stack(fields, axis=2).reshape(-1, 4)


def _orient(planes: Array, orientation: int) -> Array:
    """Mirror the planes for orientations 4 to 7, and rotate them by that many quarter turns."""
    if orientation >= 4:
        planes = planes[..., ::-1]
    return np.rot90(planes, orientation, axes=(-2, -1))


@cache
def _blur_matrix(old: int, new: int, sigma: float, start: float = 0, extent: float = 1) -> Array:
    """Return the matrix, new × old, that resamples a side with a Gaussian of `sigma` new pixels.

    It covers the fraction `extent` of the side, from the fraction `start` on.
    """
    positions = ((np.arange(old) + 0.5) / old - start) * new / extent
    distances = positions - (np.arange(new)[:, None] + 0.5)
    weights = np.exp(-0.5 * (distances / sigma) ** 2)
    weights[weights < 1e-6] = 0  # Subnormal numbers are slow.
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _detail(thumbnails: Array, side: int, crop: _Crop = FULL_FRAME) -> Array:
    """Shrink thumbnails to float32 N × side × side, band-passed and with even local contrast."""
    vertical = _blur_matrix(THUMBNAIL_SIDE, side, 0.8, crop.top, crop.size)
    horizontal = _blur_matrix(THUMBNAIL_SIDE, side, 0.8, crop.left, crop.size)
    small = vertical @ thumbnails.astype(np.float32) @ horizontal.T

    surround = _blur_matrix(side, side, 2.5)
    detail = small - surround @ small @ surround.T
    deviation = np.sqrt(surround @ np.square(detail) @ surround.T)
    return detail / (deviation + 0.3 * deviation.mean(axis=(1, 2), keepdims=True) + 0.05)


def _align(first: Array, second: Array, warps: Array, steps: int) -> tuple[Array, Array]:
    """Refine warps N×5 by Gauss-Newton steps, and correlate the images where they overlap.

    A warp is a vertical stretch and shift, a horizontal stretch and shift, and a small rotation.
    Each image of a pair takes half of it, in opposite directions. Return the best warp that was
    seen for each pair, and its correlation.
    """
    best_warps = warps
    best_correlations = np.full(len(first), -1, np.float32)
    for step in range(steps + 1):
        first_warped, first_inside = _warp(first, warps / 2)
        second_warped, second_inside = _warp(second, -warps / 2)
        overlap = first_inside & second_inside
        first_warped = _to_unit_norm(first_warped * overlap)
        second_warped = _to_unit_norm(second_warped * overlap)

        correlations = np.einsum("nyx,nyx->n", first_warped, second_warped)
        is_better = correlations > best_correlations
        best_warps = np.where(is_better[:, None], warps, best_warps)
        best_correlations = np.maximum(best_correlations, correlations)

        if step < steps:
            change = _gauss_newton_step(first_warped, second_warped, overlap)
            warps = (warps + change).clip(-MAX_WARP, MAX_WARP)
    return best_warps, best_correlations


def _gauss_newton_step(first: Array, second: Array, overlap: Array) -> Array:
    """Return the change of warp, N×5, that best reduces the difference within the overlap."""
    count, side = first.shape[:2]
    x = np.linspace(-1, 1, side, dtype=np.float32)
    y = x[:, None]

    # The spacing is twice that of x, which makes this the gradient of the two images' mean.
    gradient_y, gradient_x = np.gradient(first + second, 4 / (side - 1), axis=(1, 2))
    gradient_y = gradient_y * overlap
    gradient_x = gradient_x * overlap
    rotation = gradient_y * x - gradient_x * y
    jacobian = np.stack([gradient_y * y, gradient_y, gradient_x * x, gradient_x, rotation], axis=1)
    jacobian = jacobian.reshape(count, WARP_PARAMETERS, -1)

    damping = 1e-3 * np.eye(WARP_PARAMETERS, dtype=np.float32)
    normal_matrix = jacobian @ jacobian.transpose(0, 2, 1) + damping
    residuals = (second - first).reshape(count, -1, 1)
    return np.linalg.solve(normal_matrix, jacobian @ residuals)[..., 0]


def _warp(images: Array, warps: Array) -> tuple[Array, Array]:
    """Resample images bilinearly, and mark the pixels that came from within them."""
    count, side = images.shape[:2]
    half = np.float32((side - 1) / 2)
    grid = np.arange(side, dtype=np.float32) - half
    stretch_y, shift_y, stretch_x, shift_x, rotation = warps.T[:, :, None, None]
    y = (1 + stretch_y) * grid[:, None] + shift_y * half + rotation * grid
    x = (1 + stretch_x) * grid + shift_x * half - rotation * grid[:, None]
    inside = (abs(y) <= half) & (abs(x) <= half)

    y = (y + half).clip(0, side - 1.001)
    x = (x + half).clip(0, side - 1.001)
    top = np.floor(y)
    left = np.floor(x)
    image_starts = side**2 * np.arange(count)[:, None, None]
    flat_indices = (top * side + left).astype(int) + image_starts

    pixels = images.ravel()
    top_left = pixels.take(flat_indices)
    top_right = pixels[1:].take(flat_indices)
    bottom_left = pixels[side:].take(flat_indices)
    bottom_right = pixels[side + 1 :].take(flat_indices)
    upper = top_left + (x - left) * (top_right - top_left)
    lower = bottom_left + (x - left) * (bottom_right - bottom_left)
    return upper + (y - top) * (lower - upper), inside


def _to_unit_norm(images: Array) -> Array:
    norms = np.sqrt(np.einsum("nyx,nyx->n", images, images))
    return images / norms.clip(1e-3)[:, None, None]
