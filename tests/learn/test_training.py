"""`train` and `cross_validate`, called directly on images in memory."""

import os
from dataclasses import replace

import numpy as np
import pytest

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.families.windows import memory
from hybridnet_cli.features.families.windows.points import project
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.training import cross_validate, train
from hybridnet_cli.learn.weighing import weigh
from hybridnet_cli.settings.encoder import EncoderSettings
from hybridnet_cli.settings.heads import KnnSettings, SvmSettings
from hybridnet_cli.settings.images import ImageSettings
from hybridnet_cli.settings.results import PredictSettings
from hybridnet_cli.tasks.classes import Classes
from hybridnet_cli.tasks.pass_fail import PassFail
from hybridnet_cli.validation.splits import Split
from tests.learn.support import prepare
from tests.support import stripes

PIXELS, LABELS = stripes(6, (16, 16))
NEW = Dataset.from_arrays(*stripes(2, (16, 16), seed=1))


def noisy_stripes():
    """Two classes that are hard to tell apart, so that every label moves the scores."""
    pixels, labels = stripes(10, (32, 32), classes=2)
    noise = np.random.default_rng(0).integers(0, 200, pixels.shape)
    return (pixels // 16 + noise).astype("u1"), labels


def relabelled(targets, labels):
    return Targets.of(targets.samples.with_labels(labels), targets.task)


def test_training_gives_a_model_that_classifies_and_writes_nothing():
    model = train(*prepare(PIXELS, LABELS))
    assert model.predict(NEW).labels == NEW.labels.tolist()
    assert not os.listdir()


def test_the_model_does_not_depend_on_what_the_bank_was_used_for():
    bank, targets, recipe = prepare(PIXELS, LABELS)
    train(bank, relabelled(targets, np.roll(LABELS, 3)), recipe)
    cross_validate(bank, targets, recipe, targets.folds.k_fold(3))

    fresh = train(*prepare(PIXELS, LABELS))
    assert train(bank, targets, recipe).fingerprint == fresh.fingerprint
    assert train(bank, targets, recipe, weigh(bank, targets)).fingerprint == fresh.fingerprint
    assert not any(bank.images.labels)


def test_unlabelled_images_are_not_trained_on():
    labels = np.where(np.arange(18) % 6 < 4, LABELS.astype(str), "")
    bank, targets, recipe = prepare(PIXELS, labels)
    model = train(bank, targets, recipe)
    assert model.was_trained_on(targets.samples).tolist() == (labels != "").tolist()
    assert model.predict(NEW).labels == NEW.labels.tolist()


@pytest.mark.parametrize(
    "settings",
    [
        dict(effort=6),
        dict(head=KnnSettings()),
        dict(task=Classes(["0", "1"], min_recall=("1", 0.8))),
        dict(task=PassFail.for_training(["0", "1"], "0")),
        dict(encoder=EncoderSettings(layers=(8, 4), epochs=3), image=ImageSettings(size=8)),
    ],
    ids=["svm", "knn", "threshold", "pass or fail", "encoder"],
)
def test_a_folds_scores_follow_its_training_labels_and_not_its_own(settings):
    pixels, labels = noisy_stripes()
    bank, targets, recipe = prepare(pixels, labels, **settings)
    tested = np.array([0, 1, 2, 10, 11, 12])
    split = Split(np.delete(np.arange(20), tested), tested)

    def scores_with_flipped(indices):
        flipped = labels.copy()
        flipped[indices] ^= 1
        return cross_validate(bank, relabelled(targets, flipped), recipe, [split]).scores

    original = scores_with_flipped([])
    np.testing.assert_array_equal(scores_with_flipped(tested), original)
    assert not np.array_equal(scores_with_flipped([3, 4, 13, 14]), original)


@pytest.mark.parametrize("task", [None, PassFail.for_training(["0", "1"], "0")])
def test_a_fold_scores_as_the_model_of_its_training_images_does(task, monkeypatch):
    """A fold takes shortcuts through Gram matrices, and the model reads the pixels."""

    def with_the_memory_of_the_folds(bank, view, good, groups):
        return bank.anomalies_in_folds(view, [good], groups)[0]

    def project_plainly(blocks_by_image, projection, seed):
        return [[project(block, projection) for block in blocks] for blocks in blocks_by_image]

    # Otherwise a model's anomaly scores are meant to differ a little from those of a fold.
    monkeypatch.setattr(memory, "project_held_out", project_plainly)
    monkeypatch.setattr(FeatureBank, "anomalies", with_the_memory_of_the_folds)
    pixels, labels = noisy_stripes()
    bank, targets, recipe = prepare(pixels, labels, task)
    split = targets.folds.k_fold(3)[0]
    in_fold = cross_validate(bank, targets, recipe, [split])

    only_training = np.where(np.isin(np.arange(20), split.train), labels.astype(str), "")
    model = train(bank, relabelled(targets, only_training), recipe)
    direct = model.predict(targets.samples[split.test], PredictSettings(reject=False))
    np.testing.assert_allclose(direct.scores, in_fold.scores, atol=0.01)


def test_the_recipe_fills_in_only_what_the_user_left_open():
    def head_of(task=None, **settings):
        return prepare(PIXELS, LABELS, task, **settings)[2].head

    assert head_of() == SvmSettings(loss="squares")
    assert head_of(effort=0) == SvmSettings(loss="hinge")
    assert head_of(head=SvmSettings(loss="hinge")).loss == "hinge"
    inspection = PassFail.for_training(["0", "1", "2"], "0")
    assert head_of(inspection).balance
    assert not head_of(inspection, head=SvmSettings(balance=False)).balance


def test_a_recipes_fingerprint_changes_with_every_part():
    recipe = prepare(PIXELS, LABELS)[2]
    variants = [
        recipe,
        replace(recipe, weighs=False),
        replace(recipe, head=replace(recipe.head, c=1)),
        replace(recipe, plan=replace(recipe.plan, augment=("mirror",))),
        prepare(PIXELS, LABELS, effort=2)[2],
    ]
    assert len({variant.fingerprint() for variant in variants}) == len(variants)
    assert prepare(PIXELS, LABELS)[2].fingerprint() == recipe.fingerprint()
