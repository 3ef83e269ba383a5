"""Each kernel against its plain version, over seeded random shapes."""

import zlib
from itertools import pairwise
from math import ceil

import numpy as np
import pytest

from hybridnet_cli.features.families.maps import ROOT_STEPS
from hybridnet_cli.features.families.pooling import Pooling
from hybridnet_cli.features.packed import pack
from hybridnet_cli.features.views import Layout
from hybridnet_cli.kernels import (
    bandpass,
    convolve,
    deflate,
    histogram,
    moments,
    rectify,
    reference,
    roots,
    svm,
)
from hybridnet_cli.settings.network import NetworkSettings

VIEWS = [dict(name="a", cells=1, width=700), dict(name="b", cells=7, width=100)]
IMAGE_COUNT = 19  # These make more than one bundle, and a last one that is not full.
SEEDS = range(25)
for_each_seed = pytest.mark.parametrize("seed", SEEDS)


def random_layer(seed, max_filters):
    """Return images, filters and biases. An odd seed gives outer products of a few factors."""
    random = np.random.default_rng(seed)
    channels = random.choice([1, 1, 3])
    height, width = random.integers(1, 45, 2)
    rows = random.integers(1, min(height, 8) + 1)
    columns = random.integers(1, min(width, 8) + 1)
    count = random.integers(1, max_filters + 1)

    images = random.standard_normal((IMAGE_COUNT, channels, height, width), np.float32)
    weights = random.standard_normal((count, channels, rows, columns), np.float32)
    bias = random.standard_normal(count, np.float32)
    if seed % 2:
        sources = random.integers(0, ceil(count / 4), count)
        weights = weights[sources, :, :, :1] * weights[:, :1, :1]
    return images, weights, bias


def assert_zlib_reads_back(rows, code):
    streams = deflate.deflate(rows, code)
    assert [zlib.decompress(stream) for stream in streams] == [row.tobytes() for row in rows]


def test_the_random_layers_include_separable_and_other_filters():
    separable = []
    for seed in SEEDS:
        _, weights, bias = random_layer(seed, 16)
        separable.append(convolve.make_taps(weights, bias).factor_count > 0)
    assert separable.count(True) > 5
    assert separable.count(False) > 5


@for_each_seed
def test_convolve(seed):
    images, weights, bias = random_layer(seed, 28)
    bundle = convolve.convolve(convolve.to_bundles(images), convolve.make_taps(weights, bias))
    maps = convolve.from_bundles(bundle, IMAGE_COUNT)
    expected = reference.convolve(images, weights, bias)
    np.testing.assert_allclose(maps[:, :, 0], expected, atol=1e-4)

    # A second layer takes each of those maps as an image of one channel.
    weights = weights[:4, :1]
    bias = bias[:4]
    bundle = convolve.convolve(bundle, convolve.make_taps(weights, bias))
    maps = convolve.from_bundles(bundle, IMAGE_COUNT)
    expected = reference.convolve(expected.reshape(-1, 1, *images.shape[2:]), weights, bias)
    np.testing.assert_allclose(maps.reshape(expected.shape), expected, atol=1e-3)


@for_each_seed
def test_convolve_and_hash(seed):
    images, weights, bias = random_layer(seed, 16)
    thresholds = np.resize(np.float32([0, 0.5, 2]), IMAGE_COUNT)
    taps = convolve.make_taps(weights, bias)
    codes = convolve.convolve_and_hash(convolve.to_bundles(images), taps, thresholds)
    expected = reference.convolve_and_hash(images, weights, bias, thresholds)
    assert codes.dtype == expected.dtype

    # Rounding decides a bit whose response is very near the threshold.
    margins = abs(reference.convolve(images, weights, bias) - thresholds[:, None, None, None])
    clear = (margins > 1e-4).all(axis=1)
    assert clear.mean() > 0.9
    np.testing.assert_array_equal(codes[:, 0][clear], expected[clear])


@for_each_seed
def test_deflate_against_zlib(seed):
    random = np.random.default_rng(seed)
    shape = (4, int(10 ** random.uniform(0, 5)))
    density = 10 ** random.uniform(-4, 0, (4, 1))
    rows = (random.geometric(0.5, shape) * (random.random(shape) < density)).astype("u1")
    rows[2] = 0
    rows[3] = random.integers(0, 256, shape[1])
    assert_zlib_reads_back(rows, deflate.fit_code(rows[seed % 4]))


@for_each_seed
def test_deflate_of_rows_unlike_those_that_its_code_was_fitted_to(seed):
    """A skewed sample gives the longest codes to zeros and to most values."""
    random = np.random.default_rng(seed)
    sample = random.permutation(255)[random.geometric(0.5, 200_000).clip(0, 254)] + 1
    code = deflate.fit_code(sample.astype("u1"))

    rows = np.zeros((6, 4000), "u1")
    for row, max_step in zip(rows, (1, 4, 5, 6, 40, 600), strict=True):
        columns = np.cumsum(random.integers(1, max_step + 1, len(row))) - 1
        columns = columns[columns < len(row)]
        row[columns] = random.integers(1, 256, len(columns))
    assert_zlib_reads_back(rows, code)


def test_deflate_writes_every_gap():
    row = np.concatenate([np.append(np.zeros(gap), 255) for gap in range(800)]).astype("u1")
    assert_zlib_reads_back(row[None], deflate.fit_code(row))


@for_each_seed
def test_patch_moments(seed):
    images, weights, _ = random_layer(seed, 1)
    patch = weights.shape[2:]
    count, first, second = moments.patch_moments(images, patch)
    expected_count, expected_first, expected_second = reference.patch_moments(images, patch)
    assert count == expected_count
    np.testing.assert_allclose(first, expected_first, atol=1e-9)
    np.testing.assert_allclose(second, expected_second, atol=1e-9)


@for_each_seed
def test_block_histograms(seed):
    random = np.random.default_rng(seed)
    size = tuple(random.integers(4, 36, 2))
    map_count = random.integers(1, 8)
    bits = random.choice([1, 8, 9])
    block = tuple(random.integers(3, side + 1) for side in size) if seed < 15 else (4, 2)
    overlap = random.choice([0, 0.5])
    pyramid = (3, 2, 1) if seed % 2 else ()
    pooling = Pooling.over(size, NetworkSettings(block=block, overlap=overlap, pyramid=pyramid))
    codes = random.integers(0, 2**bits, (2, map_count, *size)).astype("u1" if bits < 9 else "u2")
    shape = (pooling.cell_count, map_count, 2**bits)

    # With bins that cost nothing, blocks are cut in quarters wherever they share any.
    costed_bins = 0 if seed % 3 else 2**bits
    pixels = pooling.pixels.reshape(block)
    plan = histogram.plan_counting(pooling.corners, pixels, pooling.cells, costed_bins)

    # The five columns before the counts and the three after them must keep their sevens.
    out = np.full((2, np.prod(shape) + 8), 7, np.min_scalar_type(np.prod(block)))
    histogram.block_histograms(codes, plan, out, 5, shape)
    counts = reference.block_histograms(
        codes, pooling.corners, pooling.pixels, pooling.cells, shape
    )
    expected = np.pad(counts.reshape(2, -1), [(0, 0), (5, 3)], constant_values=7)
    np.testing.assert_array_equal(out, expected)


@for_each_seed
def test_rectified_sums(seed):
    images, weights, bias = random_layer(seed, 28)
    random = np.random.default_rng(seed)
    gains = random.random(images[:, :1].shape, np.float32)
    top, bottom, left, right = random.integers(0, 4, 4)
    gains[:, :, :top] = 0
    np.flip(gains, axis=2)[:, :, :bottom] = 0
    gains[..., :left] = 0
    np.flip(gains, axis=3)[..., :right] = 0
    regions = random.integers(0, 5, images.shape[2:])

    taps = convolve.make_taps(weights, np.zeros_like(bias), factorize=False)
    sums = rectify.rectified_sums(
        convolve.to_bundles(images), convolve.to_bundles(gains), taps, 0.5, regions, IMAGE_COUNT
    )
    expected = reference.rectified_sums(images, gains, weights, 0.5, regions)
    np.testing.assert_allclose(sums, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("side", [1, 5, 23, 24, 25, 72, 100])
def test_inverse_roots(side):
    samples = np.random.default_rng(side).standard_normal((3, side, 2 * side), np.float32)
    matrices = samples @ samples.transpose(0, 2, 1) / np.square(samples).sum((1, 2), keepdims=True)
    expected = reference.inverse_roots(matrices.astype(float), ROOT_STEPS)
    np.testing.assert_allclose(roots.inverse_roots(matrices, ROOT_STEPS), expected, atol=1e-4)


def random_features(random, dtype, density):
    """Return the features of 12 images in the two VIEWS, as stored and as a head sees them."""
    shape = (12, 1400)
    values = random.normal(size=shape) if dtype == "f4" else random.integers(1, 256, shape)
    features = (values * (random.random(shape) < density)).astype(dtype)
    features[3] = 0

    by_view = features.astype(float).reshape(12, 2, -1)
    if dtype != "f4":
        by_view = np.sqrt(by_view / np.maximum(by_view.sum(axis=2, keepdims=True), 1))
    return features, by_view.reshape(shape)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("density", [0.002, 0.2, 1])
@pytest.mark.parametrize("slab", [300, 4096])
def test_svm_kernels(dtype, density, slab):
    random = np.random.default_rng(0)
    features, dense = random_features(random, dtype, density)
    count, columns = dense.shape
    packed = pack(features, Layout.restore({"views": VIEWS, "dtype": dtype, "copies": 1}), slab)
    order = np.concatenate([random.permutation(count) for _ in range(3)])
    signs = random.choice(np.float32([-1, 1]), (count, svm.GROUP_SIZE))

    mean = dense.mean(axis=0)
    shifts = dense @ mean - mean @ mean / 2
    c = np.full(count, 2.0)
    alpha = np.zeros_like(signs)
    weights = svm.zero_weights(columns)
    sums = np.zeros((2, svm.GROUP_SIZE))
    violations = np.zeros(count, "f4")
    svm.descend(packed, order, False, shifts, signs, True, c, 0.0, alpha, weights, sums, violations)
    wanted_alpha, wanted_weights, wanted_bias = reference.descend(dense - mean, order, signs, 2)
    np.testing.assert_allclose(alpha, wanted_alpha, atol=1e-4)
    np.testing.assert_allclose(weights - np.outer(mean, sums[0]), wanted_weights, atol=1e-4)
    np.testing.assert_allclose(sums[0], wanted_bias, atol=1e-4)

    products = np.empty_like(signs)
    svm.multiply(packed, np.arange(count), weights, products)
    np.testing.assert_allclose(products, dense @ weights, atol=1e-4)

    accumulated = svm.zero_weights(columns)
    svm.accumulate(packed, np.arange(count), alpha * signs, accumulated)
    np.testing.assert_allclose(accumulated, dense.T @ (alpha * signs), atol=1e-4)

    for number, (start, stop) in enumerate(pairwise(packed.starts)):
        unpacked = np.ones((count, stop - start), "f4")
        svm.unpack(packed, np.arange(count), number, unpacked)
        np.testing.assert_allclose(unpacked, dense[:, start:stop], atol=1e-6)


@for_each_seed
def test_halved_energies(seed):
    random = np.random.default_rng(seed)
    shape = random.choice([1, 3]), *random.integers(1, 40, 2)
    image = random.random(shape, np.float32)
    expected = reference.halved_energies(image)
    np.testing.assert_allclose(bandpass.halved_energies(image), expected, atol=1e-6)
