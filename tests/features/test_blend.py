"""Branches, the patch view, copies, and the torch back end."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import uniform_filter

import hybridnet_cli as api
from hybridnet_cli import HybridNet, HybridNetError, SettingsError
from hybridnet_cli.data.resampling import resampled
from hybridnet_cli.features.augmentation import augmentations_for
from hybridnet_cli.features.families.hybrid.network import smooth_filters
from hybridnet_cli.kernels import reference
from tests.support import SMALL, dataset, hybridnet, sample_images, stripes, write_npz

BRANCHES = [
    dict(block=6),
    dict(block=20),
    dict(net="tfnet", patch=5, pyramid="2,1", smooth=3),
    dict(net="patches", atoms=20, pyramid="2,1"),
]
SPECS = [":".join(f"{k}={v}" for k, v in each.items()) for each in BRANCHES]
IMAGES, LABELS = stripes(7, (20, 22))


def test_a_blend_is_its_branches_side_by_side():
    alone = [HybridNet(**SMALL | each).fit_transform(IMAGES) for each in BRANCHES]
    np.testing.assert_array_equal(
        HybridNet(**SMALL, branch=SPECS).fit_transform(IMAGES), np.hstack(alone)
    )


def test_atoms_add_a_third_view():
    both = HybridNet(**SMALL, atoms=20).fit_transform(IMAGES)
    alone = [
        HybridNet(**SMALL, **more).fit_transform(IMAGES)
        for more in ({}, dict(net="patches", atoms=20))
    ]
    np.testing.assert_array_equal(both, np.hstack(alone))


def test_the_patch_view_ignores_gain_and_offset_and_batches():
    images = sample_images("test")[0][::5] / 255
    model = HybridNet(net="patches", atoms=32, normalize=False).fit(images)
    counts = model.transform(images)
    assert abs(model.transform(images * 0.5 + 0.2) - counts.astype(int)).max() <= 1
    assert counts.max(axis=1).tolist() == [255] * 30
    np.testing.assert_array_equal(model.transform(images[7:8]), counts[7:8])
    assert not model.transform(np.zeros((1, 28, 28))).any()


def test_smoothing_is_a_mean_over_the_maps():
    random = np.random.default_rng(0)
    image, weights = random.random((1, 2, 12, 12)), random.random((3, 2, 3, 5))
    wanted = uniform_filter(reference.convolve(image, weights, np.ones(3)), 3, axes=(2, 3))
    ours = reference.convolve(image, smooth_filters(weights, 3), np.ones(3))
    np.testing.assert_allclose(ours[..., 1:-1, 1:-1], wanted[..., 1:-1, 1:-1])


@pytest.mark.parametrize("size", [(9, 11), (30, 40)])
def test_resampling_agrees_with_pillow(size):
    image = IMAGES[0].astype("f4")
    wanted = np.asarray(Image.fromarray(image).resize(size[::-1], Image.Resampling.BILINEAR))
    np.testing.assert_allclose(
        resampled(image[None, None], size)[0, 0, 1:-1, 1:-1], wanted[1:-1, 1:-1], 1e-5
    )


def test_copies_differ_and_the_first_is_the_image():
    image = IMAGES[:1, None].astype("f4")
    copies = np.array(
        [move(image).ravel() for move in augmentations_for(["mirror", "shift", "zoom", "turn"])]
    )
    assert len(np.unique(copies, axis=0)) == 13
    np.testing.assert_array_equal(copies[:2], [image.ravel(), image[..., ::-1].ravel()])


@pytest.mark.parametrize("head", ["svm", "attn", "knn", "mlp"])
def test_a_mirrored_model_scores_an_image_and_its_mirror_alike(head):
    source = write_npz("x.npz", *stripes(7, (20, 22), classes=2))
    scores = api.run(source, **SMALL, branch=SPECS, augment="mirror", head=head, epochs=20)
    assert scores["accuracy"] == 1
    pair = write_npz("pair.npz", np.array([IMAGES[9], IMAGES[9, :, ::-1]]))
    np.testing.assert_allclose(*api.classify(pair, scores["model"]).scores, atol=1e-5)
    assert len(dataset("hybridnet-run/train.h5", "features")) == scores["train_count"]


@pytest.mark.parametrize("loss", ["hinge", "squares"])
def test_validation_keeps_an_images_copies_together(loss):
    noise = np.random.default_rng(0).integers(0, 256, (120, 12, 6), "u1")
    source = write_npz("x.npz", np.dstack([noise, noise[..., ::-1]]), np.arange(120) % 2)
    filters = api.learn_filters(source, "f.h5", **SMALL, augment="mirror")
    model = api.train_svm(api.extract(source, filters, "s.h5"), "m.h5", loss=loss)
    assert api.info(model)["head"]["validation_accuracy"] < 0.7


@pytest.mark.parametrize("reduce", [0, 4])
def test_the_torch_back_end_agrees_with_the_kernels(reduce):
    source, specs = write_npz("x.npz", IMAGES), [*SPECS, "size=12:contrast=local:patch=4x3"]
    filters = api.learn_filters(source, "f.h5", **SMALL, branch=specs, reduce=reduce)
    ours = dataset(api.extract(source, filters, "a.h5", device="cpu:0"), "features")
    wanted = dataset(api.extract(source, filters, "b.h5"), "features")
    assert ours.dtype == wanted.dtype
    assert abs(ours - wanted.astype(float)).sum() <= 0.001 * abs(wanted).sum()


def test_an_absent_device_is_named(made):
    command = "extract", made.folder, "--filters", made.filters, "-o", "s.h5", "--device=cuda:99"
    assert "--device cuda:99: torch" in hybridnet(*command, status=1).stderr


def test_wrong_branches():
    with pytest.raises(SettingsError, match=r"a branch takes net, .* not 'head'"):
        HybridNet(branch="head=svm").fit(IMAGES)
    with pytest.raises(HybridNetError, match="pooled alike"):
        api.run(
            write_npz("x.npz", IMAGES, LABELS), **SMALL, branch=SPECS, head="attn", fusion="paper"
        )
