import h5py
import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

import hybridnet_cli as api
from hybridnet_cli import HybridNet
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.features.gram import gram_of_packed
from hybridnet_cli.features.packed import PackedVectors
from hybridnet_cli.features.vectors import ArrayFeatures, Copies
from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn.heads import hinge, svm
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.settings.heads import SvmSettings
from hybridnet_cli.tasks.classes import Classes
from tests.support import sample_images


def real(rows):
    return ArrayFeatures(rows.astype("f4"), Layout.plain("code", rows.shape[1]))


def trained(features, labels, settings):
    samples = Samples(name="X", labels=labels.astype(str))
    targets = Targets.of(samples, Classes(samples.classes))
    return svm.Svm.train(Copies(features), targets, settings, Context())[0]


def assert_matches_liblinear(features, rows, labels, c):
    ours = trained(features, labels, SvmSettings(c=c))
    rows = rows - (mean := rows.mean(axis=0))
    constant = max(1, rows.var(axis=0).sum()) ** 0.5
    theirs = LinearSVC(C=c, tol=1e-6, max_iter=100_000, intercept_scaling=constant)
    theirs.fit(rows, labels)
    signs = np.where(labels[:, None] == theirs.classes_, 1, -1)

    def objective(weights, bias):
        margins = np.maximum(0, 1 - signs * (rows @ weights.T + bias))
        return (np.sum(weights**2) + np.sum((bias / constant) ** 2)) / 2 + c * np.sum(margins**2)

    bias = ours.bias + ours.weights() @ mean
    assert objective(ours.weights(), bias) < 1.01 * objective(theirs.coef_, theirs.intercept_)
    np.testing.assert_allclose(
        ours.scores(features.array), theirs.decision_function(rows), atol=0.06
    )


@pytest.mark.parametrize("few_rows", [0, 2500], ids=["direct", "gram"])
def test_counts_match_linear_svc(few_rows, monkeypatch):
    monkeypatch.setattr(svm, "MAX_GRAM_SIZE", few_rows)
    monkeypatch.setattr(hinge, "MAX_GRAM_SIZE", few_rows)
    monkeypatch.setattr(hinge, "TOLERANCE", 0.01)
    images, names = sample_images("train")
    model = HybridNet(num_filters="4,5", normalize=False).fit(images)
    features = ArrayFeatures(model.transform(images), model._extractor.layout)
    rows = model.set_params(normalize=True).transform(images)
    assert_matches_liblinear(features, rows, np.unique(names, return_inverse=True)[1], 3)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (255, 0), (255, 1000)])
def test_the_scale_of_plain_rows_does_not_matter(scale, offset):
    rows, labels = make_classification(600, 20, weights=[0.9], class_sep=1.5, random_state=0)
    rows = scale * rows + offset
    assert api.SvmClassifier().fit(rows[:300], labels[:300]).score(rows[300:], labels[300:]) > 0.93


def test_rows_that_are_nearly_all_mean_give_numbers():
    rows, labels = make_classification(100, 20, random_state=0)
    classifier = api.SvmClassifier().fit(rows + 10_000, labels)
    assert np.isfinite(classifier.decision_function(rows + 10_000)).all()


def test_the_gram_of_packed_is_the_same_from_disk_and_on_any_threads():
    rows = np.random.default_rng(0).normal(size=(450, 9000)).clip(0)
    with limit_threads(1):
        near = gram_of_packed(PackedVectors(real(rows)))
    with limit_threads(3):
        far = gram_of_packed(PackedVectors(real(rows), memory=0))
    np.testing.assert_allclose(near, rows @ rows.T, rtol=1e-5)
    np.testing.assert_array_equal(far, near)


def test_many_overlapping_classes_match_linear_svc():
    rows, labels = make_classification(600, 30, n_informative=12, n_classes=20, random_state=0)
    assert_matches_liblinear(real(rows), rows, labels, 0.05)


@pytest.mark.parametrize("balance", [False, True])
def test_least_squares_match_ridge_regression(balance):
    rows, labels = make_classification(
        150, 200, n_informative=12, n_classes=11, weights=[0.3] + [0.07] * 10, random_state=0
    )
    settings = SvmSettings(c=0.02, loss="squares", balance=balance)
    ours = trained(real(rows), labels, settings)
    sizes, biased = np.bincount(labels), np.c_[rows, np.ones(len(rows))]
    theirs = Ridge(0.5 / settings.c, fit_intercept=False).fit(
        biased, 2 * np.eye(11)[labels] - 1, (sizes.mean() / sizes)[labels] if balance else None
    )
    np.testing.assert_allclose(np.c_[ours.weights(), ours.bias], theirs.coef_, atol=1e-4)


@pytest.mark.parametrize(("loss", "high", "low"), [("hinge", 10, 0.1), ("squares", 0.26, 0.0099)])
def test_c_is_low_for_noisy_labels_and_high_for_clean_ones(loss, high, low):
    random = np.random.default_rng(0)
    rows = random.normal(size=(200, 40)) / 40**0.5
    clean, noisy = (rows[:, 0] > 0).astype(int), random.integers(0, 2, 200)
    chosen = [trained(real(rows), y, SvmSettings(loss=loss)).notes["c"] for y in (clean, noisy)]
    assert chosen[0] >= high
    assert chosen[1] <= low


@pytest.mark.parametrize("loss", ["hinge", "squares"])
def test_one_image_a_class_is_enough(loss):
    model = trained(real(np.eye(3)), np.arange(3), SvmSettings(loss=loss))
    assert model.scores(np.eye(3, dtype="f4")).argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("loss", ["hinge", "squares"])
def test_very_many_weights_take_a_byte_each_and_score_alike(loss, made, monkeypatch):
    def scores_and_size(name):
        model = api.train_svm(made.store, name, loss=loss, c=1)
        with h5py.File(model) as file:
            return api.classify(made.store, model).scores, file["head/weights"].nbytes

    exact, size = scores_and_size("exact.h5")
    monkeypatch.setattr(svm, "MAX_FLOAT_WEIGHTS", 100)
    rounded, smaller = scores_and_size("rounded.h5")
    assert size == 4 * smaller
    np.testing.assert_allclose(rounded, exact, atol=0.01)
