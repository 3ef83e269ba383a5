"""Weighing gives the most weight to the views that suit the images."""

import tomllib

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import hybridnet_cli as api
from hybridnet_cli.learn.ridge import solve
from hybridnet_cli.learn.weighing import view_shares
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.validation.splits import Folds
from tests.support import write_npz


def tuned_settings(source, **settings):
    path = api.tune(source, "t.toml", force=True, **settings)
    return tomllib.loads(path.read_text())


def heaviest_branch(source, **settings):
    return tuned_settings(source, **settings)["branch"][0]


def textures(grains, seed=0):
    """Return a field of noise for each grain, which is the deviation of the blur that it gets."""
    random = np.random.default_rng(seed)
    fields = [gaussian_filter(random.normal(size=(24, 24)), grain) for grain in grains]
    return np.array([field / field.std() for field in fields], "f4")


def test_pooling_suits_the_images():
    labels = np.repeat(range(4), 6)
    class_grains = [(0.6, 0.6), (0.75, 0.75), (0.6, 0.9), (0.9, 0.6)]
    unaligned = textures([class_grains[label] for label in labels])
    assert "block=4x4" not in heaviest_branch(write_npz("grain.npz", unaligned, labels), effort=6)

    class_patterns = textures([1] * 4, seed=1)
    aligned = class_patterns[labels] + 1.5 * textures([1] * 24)
    assert "block=4x4" in heaviest_branch(write_npz("aligned.npz", aligned, labels), effort=6)


def test_mirroring_is_chosen_only_where_it_keeps_the_class():
    labels = np.repeat(range(8), 3)
    random = np.random.default_rng(0)
    patterns = textures([1] * 8, seed=1)
    noise = textures([1] * 24) / 2

    either_way = np.array([patterns[label][:, :: random.choice([1, -1])] for label in labels])
    assert "average=" in heaviest_branch(write_npz("either.npz", either_way + noise, labels))

    patterns[4:] = patterns[:4, :, ::-1]  # Now each class is the mirror image of another.
    one_way = patterns[labels]
    assert "average=" not in heaviest_branch(write_npz("one.npz", one_way + noise, labels))


def test_detail_that_only_the_full_size_shows_is_found():
    labels = np.repeat(range(2), 10)
    random = np.random.default_rng(0)
    # The lines run across in one class and down in the other. Halving the size makes them gray.
    lines = np.indices((128, 128))[labels] % 2
    images = gaussian_filter(random.normal(size=lines.shape), (0, 1, 1)) + 0.1 * lines
    settings = tuned_settings(write_npz("fine.npz", images.astype("f4"), labels))
    assert settings["size"] == [128, 128]
    assert "128x128" in settings["branch"][0]


def test_settings_that_are_given_hold_for_every_view(made):
    settings = tuned_settings(made.folder, net="pcanet", patch=3, augment="shift", contrast="unit")
    assert settings["augment"] == ["shift"]
    assert settings["contrast"] == "unit"
    assert all("net=pcanet" in text and "patch=3x3,3x3" in text for text in settings["branch"])


def shares_of(features_by_view, folds):
    """Weigh views, given as their features, and return each one's share under its name."""
    centred = [features - features.mean(axis=0) for features in features_by_view.values()]
    kernels = np.array([view @ view.T / view.var(axis=0).sum() for view in centred], "f4")
    labels = folds.labels.astype(str)
    task = Classes(sorted(set(labels)))
    encoded = task.encode(labels)

    losses = []
    for kernel in kernels:
        _, held_out = solve(kernel, 0.03, encoded, folds)
        losses.append(task.loss(held_out.scores, encoded))
    shares = view_shares(kernels, np.array(losses), encoded, folds)
    return dict(zip(features_by_view, shares, strict=True))


def test_views_that_tell_the_classes_get_the_weight():
    labels = np.repeat(range(3), 10)
    random = np.random.default_rng(0)
    good = 4 * np.eye(3, 20)[labels] + random.normal(size=(30, 20))
    poor = random.normal(size=(30, 20))
    shares = shares_of({"poor": poor, "good": good, "scaled": 10 * good}, Folds(labels))
    assert shares["poor"] < shares["good"] / 5
    assert shares["good"] == pytest.approx(shares["scaled"], rel=1e-3)


def test_a_view_gains_nothing_by_knowing_retakes():
    groups = np.arange(20).repeat(4)
    labels = groups % 2
    random = np.random.default_rng(0)
    views = {
        "weak": 1.5 * np.eye(2, 10)[labels] + random.normal(size=(80, 10)),
        "grain": random.normal(size=(20, 200))[groups],  # It tells the groups, and nothing else.
    }
    assert shares_of(views, Folds(labels))["grain"] > 0.9
    assert shares_of(views, Folds(labels, groups))["weak"] > 0.5
