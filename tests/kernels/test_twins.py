"""Each kernel against its plain twin, over seeded random shapes."""

import zlib
from itertools import pairwise

import numpy as np
import pytest

from hybridnet_cli.features.families.maps import ROOT_STEPS
from hybridnet_cli.features.families.pooling import Pooling
from hybridnet_cli.features.packed import pack
from hybridnet_cli.features.views import Layout
from hybridnet_cli.kernels import (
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
IMAGES = 19  # More than one bundle, and a last one that is not full.
seeds = pytest.mark.parametrize("seed", range(25))


def random_layer(seed, most_filters):
    """With an odd seed, the filters are outer products of a few factors."""
    random = np.random.default_rng(seed)
    channels, (height, width) = random.choice([1, 1, 3]), random.integers(1, 45, 2)
    patch = random.integers(1, min(height, 8) + 1), random.integers(1, min(width, 8) + 1)
    count = random.integers(1, most_filters + 1)
    shapes = (IMAGES, channels, height, width), (count, channels, *patch), (count,)
    images, weights, bias = (random.standard_normal(shape, np.float32) for shape in shapes)
    if seed % 2:
        factors = weights[random.integers(0, -(-count // 4), count), :, :, :1]
        weights = factors * weights[:, :1, :1]
    return images, weights, bias


def test_the_layers_are_of_both_kinds():
    factors = [convolve.taps_of(*random_layer(seed, 16)[1:]).factors for seed in range(25)]
    assert sum(map(bool, factors)) > 5 < factors.count(0)


@seeds
def test_convolve(seed):
    images, *bank = random_layer(seed, 28)
    taps, first = convolve.taps_of(*bank), reference.convolve(images, *bank)
    bundle = convolve.convolve(convolve.bundled(images), taps)
    np.testing.assert_allclose(convolve.unbundled(bundle, IMAGES)[:, :, 0], first, atol=1e-4)
    bank = bank[0][:4, :1], bank[1][:4]
    second = reference.convolve(first.reshape(-1, 1, *images.shape[2:]), *bank)
    ours = convolve.unbundled(convolve.convolve(bundle, convolve.taps_of(*bank)), IMAGES)
    np.testing.assert_allclose(ours.reshape(second.shape), second, atol=1e-3)


@seeds
def test_convolve_and_hash(seed):
    (images, *bank), zero = random_layer(seed, 16), np.resize(np.float32([0, 0.5, 2]), IMAGES)
    codes = convolve.convolve_and_hash(convolve.bundled(images), convolve.taps_of(*bank), zero)
    wanted = reference.convolve_and_hash(images, *bank, zero)
    clear = (abs(reference.convolve(images, *bank) - zero[:, None, None, None]) > 1e-4).all(axis=1)
    assert codes.dtype == wanted.dtype
    assert clear.mean() > 0.9
    np.testing.assert_array_equal(codes[:, 0][clear], wanted[clear])


@seeds
def test_deflate_against_zlib(seed):
    random = np.random.default_rng(seed)
    shape, density = (4, int(10 ** random.uniform(0, 5))), 10 ** random.uniform(-4, 0, (4, 1))
    rows = (random.geometric(0.5, shape) * (random.random(shape) < density)).astype("u1")
    rows[2], rows[3] = 0, random.integers(0, 256, shape[1])
    streams = deflate.deflate(rows, deflate.fit_code(rows[seed % 4]))
    assert list(map(zlib.decompress, streams)) == [row.tobytes() for row in rows]


@seeds
def test_deflate_of_rows_unlike_those_that_its_code_was_fitted_to(seed):
    """A skewed sample gives zeros and most values the longest codes, in any order after."""
    random = np.random.default_rng(seed)
    sample = random.permutation(255)[random.geometric(0.5, 200_000).clip(0, 254)] + 1
    code = deflate.fit_code(sample.astype("u1"))
    rows = np.zeros((6, 4000), "u1")
    for row, longest in zip(rows, (1, 4, 5, 6, 40, 600), strict=True):
        places = np.cumsum(random.integers(1, longest + 1, len(row))) - 1
        places = places[places < len(row)]
        row[places] = random.integers(1, 256, len(places))
    assert list(map(zlib.decompress, deflate.deflate(rows, code))) == [r.tobytes() for r in rows]


def test_deflate_writes_every_gap():
    row = np.concatenate([np.r_[np.zeros(gap), 255] for gap in range(800)]).astype("u1")
    assert zlib.decompress(*deflate.deflate(row[None], deflate.fit_code(row))) == row.tobytes()


@seeds
def test_patch_moments(seed):
    images, weights, _ = random_layer(seed, 1)
    arguments = images, weights.shape[2:]
    for ours, wanted in zip(
        moments.patch_moments(*arguments), reference.patch_moments(*arguments), strict=True
    ):
        np.testing.assert_allclose(ours, wanted, atol=1e-9)


@seeds
def test_block_histograms(seed):
    random = np.random.default_rng(seed)
    size = tuple(random.integers(4, 36, 2))
    maps, bits = random.integers(1, 8), random.choice([1, 8, 9])
    block = tuple(random.integers(3, side + 1) for side in size) if seed < 15 else (4, 2)
    overlap, pyramid = random.choice([0, 0.5]), [(), (3, 2, 1)][seed % 2]
    pooling = Pooling.over(size, NetworkSettings(block=block, overlap=overlap, pyramid=pyramid))
    codes = random.integers(0, 2**bits, (2, maps, *size)).astype("u1" if bits < 9 else "u2")
    shape = pooling.cell_count, maps, 2**bits
    blocks = pooling.corners, pooling.pixels, pooling.cells
    ours = np.full((2, np.prod(shape) + 8), 7, np.min_scalar_type(np.prod(block)))
    # With bins that cost nothing, blocks are cut in quarters wherever they share any.
    plan = pooling.corners, pooling.pixels.reshape(block), pooling.cells, 2**bits * (seed % 3 == 0)
    histogram.block_histograms(codes, histogram.counting_of(*plan), ours, 5, shape)
    wanted = reference.block_histograms(codes, *blocks, shape).reshape(2, -1)
    np.testing.assert_array_equal(ours, np.pad(wanted, [(0, 0), (5, 3)], constant_values=7))


@seeds
def test_rectified_sums(seed):
    (images, weights, bias), random = random_layer(seed, 28), np.random.default_rng(seed)
    gains = random.random(images[:, :1].shape, np.float32)
    top, bottom, left, right = random.integers(0, 4, 4)
    gains[:, :, :top] = gains[:, :, ::-1][:, :, :bottom] = 0
    gains[..., :left] = gains[..., ::-1][..., :right] = 0
    regions = random.integers(0, 5, images.shape[2:])
    bundles = map(convolve.bundled, (images, gains))
    taps = convolve.taps_of(weights, 0 * bias, False)
    ours = rectify.rectified_sums(*bundles, taps, 0.5, regions, IMAGES)
    wanted = reference.rectified_sums(images, gains, weights, 0.5, regions)
    np.testing.assert_allclose(ours, wanted, 1e-4, 1e-4)


@pytest.mark.parametrize("side", [1, 5, 23, 24, 25, 72, 100])
def test_inverse_roots(side):
    samples = np.random.default_rng(side).standard_normal((3, side, 2 * side), np.float32)
    matrices = samples @ samples.transpose(0, 2, 1) / np.square(samples).sum((1, 2), keepdims=True)
    wanted = reference.inverse_roots(matrices.astype(float), ROOT_STEPS)
    np.testing.assert_allclose(roots.inverse_roots(matrices, ROOT_STEPS), wanted, atol=1e-4)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("density", [0.002, 0.2, 1])
@pytest.mark.parametrize("slab", [300, 4096])
def test_svm_kernels(dtype, density, slab):
    random = np.random.default_rng(0)
    values = (
        random.integers(1, 256, (12, 1400)) if dtype != "f4" else random.normal(size=(12, 1400))
    )
    features = (values * (random.random(values.shape) < density)).astype(dtype)
    features[3] = 0
    dense = features.astype(float).reshape(12, 2, -1)
    if dtype != "f4":
        dense = np.sqrt(dense / np.maximum(dense.sum(axis=2, keepdims=True), 1))
    dense = dense.reshape(12, -1)
    rows = pack(features, Layout.restore({"views": VIEWS, "dtype": dtype, "copies": 1}), slab)
    order = np.concatenate([random.permutation(12) for _ in range(3)])

    signs = random.choice(np.float32([-1, 1]), (12, svm.GROUP))
    alpha, weights, sums = np.zeros_like(signs), svm.zero_weights(1400), np.zeros((2, svm.GROUP))
    mean = dense.mean(axis=0)
    shifts, state = dense @ mean - mean @ mean / 2, (alpha, weights, sums, np.zeros(12, "f4"))
    svm.descend(rows, order, False, shifts, signs, np.full(12, 2.0), 0.0, *state)
    centred = alpha, weights - np.outer(mean, sums[0]), sums[0]
    for ours, wanted in zip(centred, reference.descend(dense - mean, order, signs, 2), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-4)

    products, rebuilt = np.empty_like(signs), svm.zero_weights(1400)
    svm.multiply(rows, np.arange(12), weights, products)
    svm.accumulate(rows, np.arange(12), alpha * signs, rebuilt)
    np.testing.assert_allclose(products, dense @ weights, atol=1e-4)
    np.testing.assert_allclose(rebuilt, dense.T @ (alpha * signs), atol=1e-4)

    for number, (start, stop) in enumerate(pairwise(rows.starts)):
        unpacked = np.ones((12, stop - start), "f4")
        svm.unpack(rows, np.arange(12), number, unpacked)
        np.testing.assert_allclose(unpacked, dense[:, start:stop], atol=1e-6)
