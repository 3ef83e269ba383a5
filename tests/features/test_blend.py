"""A blend gives the features of its branches, for each copy of an image and on either back end."""

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNet, HybridNetError, SettingsError
from hybridnet_cli.features.augmentation import augmentations_for
from tests.support import SMALL, dataset, hybridnet, stripes, write_npz

BRANCHES = [
    dict(block=6),
    dict(block=20),
    dict(net="tfnet", patch=5, pyramid="2,1", smooth=3),
    dict(net="patches", atoms=20, pyramid="2,1"),
]
IMAGES, LABELS = stripes(7, (20, 22))


def as_text(settings):
    """Write settings as --branch takes them."""
    return ":".join(f"{name}={value}" for name, value in settings.items())


BRANCH_TEXTS = [as_text(settings) for settings in BRANCHES]


def test_a_blend_is_its_branches_side_by_side():
    alone = [HybridNet(**SMALL | settings).fit_transform(IMAGES) for settings in BRANCHES]
    blended = HybridNet(**SMALL, branch=BRANCH_TEXTS).fit_transform(IMAGES)
    np.testing.assert_array_equal(blended, np.hstack(alone))


def test_copies_differ_and_the_first_is_the_image():
    image = IMAGES[:1, None].astype("f4")
    augmentations = augmentations_for(["mirror", "shift", "zoom", "turn"])
    copies = np.array([augmentation(image) for augmentation in augmentations])
    assert len(np.unique(copies, axis=0)) == 13
    np.testing.assert_array_equal(copies[0], image)
    np.testing.assert_array_equal(copies[1], image[..., ::-1])


@pytest.mark.parametrize("head", ["svm", "attn", "knn", "mlp"])
def test_a_mirrored_model_scores_an_image_and_its_mirror_alike(head):
    source = write_npz("x.npz", *stripes(7, (20, 22), classes=2))
    scores = api.run(source, **SMALL, branch=BRANCH_TEXTS, augment="mirror", head=head, epochs=20)
    assert scores["accuracy"] == 1
    assert len(dataset("hybridnet-run/train.h5", "features")) == scores["train_count"]

    pair = write_npz("pair.npz", np.array([IMAGES[9], IMAGES[9, :, ::-1]]))
    image_scores, mirror_scores = api.classify(pair, scores["model"]).scores
    np.testing.assert_allclose(image_scores, mirror_scores, atol=1e-5)


@pytest.mark.parametrize("loss", ["hinge", "squares"])
def test_validation_keeps_an_images_copies_together(loss):
    """Each image is noise and its own mirror image, so only a leak could reveal its label."""
    noise = np.random.default_rng(0).integers(0, 256, (120, 12, 6), "u1")
    symmetric_images = np.dstack([noise, noise[..., ::-1]])
    source = write_npz("x.npz", symmetric_images, np.arange(120) % 2)
    filters = api.learn_filters(source, "f.h5", **SMALL, augment="mirror")
    store = api.extract(source, filters, "s.h5")
    model = api.train_svm(store, "m.h5", loss=loss)
    assert api.info(model)["head"]["validation_accuracy"] < 0.7


@pytest.mark.parametrize("reduce", [0, 4])
def test_the_torch_back_end_agrees_with_the_kernels(reduce):
    source = write_npz("x.npz", IMAGES)
    branches = [*BRANCH_TEXTS, "size=12:contrast=local:patch=4x3"]
    filters = api.learn_filters(source, "f.h5", **SMALL, branch=branches, reduce=reduce)
    from_torch = dataset(api.extract(source, filters, "a.h5", device="cpu:0"), "features")
    from_kernels = dataset(api.extract(source, filters, "b.h5"), "features")
    assert from_torch.dtype == from_kernels.dtype
    assert abs(from_torch - from_kernels.astype(float)).sum() <= 0.001 * abs(from_kernels).sum()


def test_an_absent_device_is_named(made):
    command = "extract", made.folder, "--filters", made.filters, "-o", "s.h5", "--device=cuda:99"
    assert "--device cuda:99: torch" in hybridnet(*command, status=1).stderr


def test_a_branch_refuses_a_setting_that_is_not_its_familys():
    with pytest.raises(SettingsError, match=r"a branch takes net, .* not 'head'"):
        HybridNet(branch="head=svm").fit(IMAGES)


def test_the_papers_fusion_refuses_branches_with_different_cells():
    source = write_npz("x.npz", IMAGES, LABELS)
    with pytest.raises(HybridNetError, match="pooled alike"):
        api.run(source, **SMALL, branch=BRANCH_TEXTS, head="attn", fusion="paper")
