"""The window view, and the heat maps of it and of cells."""

import re
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.originals import Originals
from hybridnet_cli.features.families.windows.family import Windows
from tests.support import dataset, hybridnet, write_npz


def spotted(folder, count, sizes, seed=0, radius=5, centre=None):
    """Write images of which every second has a dark spot, and a name that ends in its x and y."""
    random = np.random.default_rng(seed)
    for number in range(count):
        size = sizes[number // 2 % len(sizes)]
        image = 0.6 + gaussian_filter(random.normal(0, 0.1, size), 1)
        name = f"good/{number}"
        if number % 2:
            y, x = centre or (random.integers(radius + 2, side - radius - 2) for side in size)
            down, across = np.indices(size)
            image[np.hypot(down - y, across - x) < radius] = 0.1
            name = f"spot/{number}_{x}_{y}"

        path = Path(folder, f"{name}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * image)).save(path)
    return folder


def distances_from_the_spots(model, folder):
    """Return how far the hottest point of each heat map lies from the image's spot."""
    flags = ["--class=spot", "--out=heat.png", "--force"]
    log = hybridnet("plot", "heatmap", model, f"{folder}/spot", *flags).stderr
    coordinates = np.array(re.findall(r"_(\d+)_(\d+)\.png: .* x (\d+), y (\d+)", log), int)
    assert len(coordinates) == 6
    spot_x, spot_y, hottest_x, hottest_y = coordinates.T
    return np.hypot(spot_x - hottest_x, spot_y - hottest_y)


SHAPES = [(60, 200), (150, 70), (90, 90)]


def test_a_few_whole_images_are_shared_among_the_threads(monkeypatch):
    images = spotted("train", 6, SHAPES)
    model = api.run(images, branch="net=windows:detectors=8", holdout=0, groups="none")["model"]
    real_read = Originals.read
    barrier = Barrier(2)
    arrivals = []

    def read_beside_another_thread(*arguments):
        arrivals.append(barrier.wait(60))
        return real_read(*arguments)

    monkeypatch.setattr(Originals, "read", read_beside_another_thread)
    api.extract(images, model, "again.h5", threads=2)
    api.classify(images, model, threads=2)
    assert len(arrivals) == 12


@pytest.mark.parametrize(
    ("branch", "flags"),
    [
        ("net=windows:detectors=32", {}),
        ("net=windows:detectors=32:shrink=2", {"reduce": 8}),
        ("net=contrast-windows:detectors=32", {}),
        ("net=backbone-windows:model={resnet}:detectors=32", {}),
    ],
)
def test_windows_find_and_show_a_spot_in_any_shape(branch, flags, tiny_models):
    train = spotted("train", 24, SHAPES)
    test = spotted("test", 12, [(130, 101), (47, 230)], seed=1)
    scores = api.run(train, test, branch=branch.format(**tiny_models), groups="none", **flags)
    assert scores["auc"] == 1
    assert scores["about"]["prepared"].startswith("in small squares")
    reach = 40 if "shrink=2" in branch else 20  # Shrinking doubles a window's side.
    assert distances_from_the_spots(scores["model"], test).max() < reach


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
def test_cells_show_a_spot_over_the_original(fit):
    """A cell's weights belong to one position, so the spot is always at the same one."""
    train = spotted("train", 24, [(48, 96)], seed=24, centre=(10, 62))
    test = spotted("test", 12, [(48, 96)], seed=12, centre=(10, 62))
    scores = api.run(train, test, groups="none", net="patches", atoms=8, size=32, block=4, fit=fit)
    assert distances_from_the_spots(scores["model"], test).max() < 10  # Its edge is 5 away.


@pytest.mark.parametrize("view", ["average=mirror", "average=turns", "zoom=2"])
@pytest.mark.slow
def test_an_averaged_or_zoomed_view_shows_the_spot_where_it_is(view):
    train = spotted("train", 24, [(64, 64)], seed=24, centre=(22, 42))
    test = spotted("test", 12, [(64, 64)], seed=12, centre=(22, 42))
    scores = api.run(train, test, groups="none", branch=f"net=patches:atoms=8:block=4:{view}")
    assert distances_from_the_spots(scores["model"], test).max() < 10


def test_what_has_no_heat_map_says_why():
    images = spotted("images", 8, [(24, 24)])
    for flags, words in (
        ({"block": 24}, "all of the whole image"),
        ({"block": 8, "head": "knn"}, "the SVM head"),
        ({"block": 8}, "has no class 'dent'; its classes are 'good', 'spot'"),
    ):
        model = api.run(images, holdout=0, num_filters="2,2", **flags)["model"]
        with pytest.raises(HybridNetError, match=words):
            api.plot("heatmap", model, "heat.png", images, class_="dent")


def test_blocks_shards_and_torch_change_nothing(monkeypatch):
    images = spotted("images", 6, [(300, 150), (9, 270), (1, 1)], radius=-2)
    filters = api.learn_filters(images, "filters.h5", branch="net=windows:detectors=16")
    counts = dataset(api.extract(images, filters, "whole.h5"), "features").astype(int)
    shards = [api.extract(images, filters, f"{n}.h5", shard=(n, 2)) for n in range(2)]
    np.testing.assert_array_equal(dataset(api.merge(shards, "both.h5"), "features"), counts)

    on_torch = dataset(api.extract(images, filters, "torch.h5", device="cpu:0"), "features")
    assert abs(on_torch - counts).max() <= 1

    monkeypatch.setattr(Windows, "block_side", 128)
    in_blocks = dataset(api.extract(images, filters, "blocks.h5"), "features")
    assert abs(in_blocks - counts).mean() < 0.03 * counts[:, :16].mean()


@pytest.mark.parametrize("shrink", [1, 3])
def test_originals_are_read_whole_though_in_strips(shrink):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 900, 12, 3), "u1")
    [image] = Originals(open_images(write_npz("x.npz", pixels, [0])), 3, shrink)
    wanted = (pixels[0] / 255).reshape(900 // shrink, shrink, -1, shrink, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(image, wanted.transpose(2, 0, 1), atol=1e-6)


def test_a_large_jpeg_is_measured_and_read_at_full_size():
    for name in "a/0", "a/1", "b/0", "b/1":
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2400, 2000), 50 + 100 * (name[0] == "a")).save(f"images/{name}.jpg")
    assert Originals(open_images("images"), 1).read(0).shape == (1, 2000, 2400)
    tuned = api.tune("images", "tuned.toml", net="windows", augment="none").read_text()
    assert "shrink=2" in tuned


def test_windows_take_no_size():
    with pytest.raises(HybridNetError, match="shrink=2 halves each side"):
        api.learn_filters(spotted("images", 2, [(20, 20)]), "f.h5", branch="net=windows:size=8")


def test_a_thumbnail_gets_a_warning(caplog):
    filters = api.learn_filters(spotted("large", 4, [(90, 90)]), "f.h5", net="windows")
    api.extract("large", filters, "large.h5")
    assert not caplog.text
    api.extract(spotted("small", 2, [(30, 30)]), filters, "small.h5")
    assert "far smaller than the training images" in caplog.text
