"""The SVM head agrees with scikit-learn's solvers, and chooses a C that suits the labels."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

import hybridnet_cli as api
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.features.vectors import ArrayFeatures, Copies
from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn.heads import descent, svm
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.settings.heads import SvmSettings
from hybridnet_cli.tasks.classes import Classes
from tests.support import SAMPLE, dataset, sample_images


def plain_features(vectors):
    return ArrayFeatures(vectors.astype("f4"), Layout.plain("code", vectors.shape[1]))


def train_svm(features, labels, settings):
    samples = Samples(name="X", labels=labels.astype(str))
    targets = Targets.of(samples, Classes(samples.classes))
    head, _ = svm.Svm.train(Copies(features), targets, settings, Context())
    return head


def assert_matches_liblinear(features, normalized, labels, c):
    """Compare the head on `features` with liblinear on their `normalized` form, once centred."""
    head = train_svm(features, labels, SvmSettings(c=c))
    mean = normalized.mean(axis=0)
    centred = normalized - mean
    constant = max(1, centred.var(axis=0).sum()) ** 0.5
    reference = LinearSVC(C=c, tol=1e-6, max_iter=100_000, intercept_scaling=constant)
    reference.fit(centred, labels)
    signs = np.where(labels[:, None] == reference.classes_, 1, -1)

    def objective(weights, bias):
        penalty = (np.sum(weights**2) + np.sum((bias / constant) ** 2)) / 2
        hinge_losses = np.maximum(0, 1 - signs * (centred @ weights.T + bias))
        return penalty + c * np.sum(hinge_losses**2)

    bias = head.bias + head.weights() @ mean
    assert objective(head.weights(), bias) < 1.01 * objective(reference.coef_, reference.intercept_)
    expected_scores = reference.decision_function(centred)
    np.testing.assert_allclose(head.scores(features.array), expected_scores, atol=0.06)


@pytest.mark.parametrize("max_gram_size", [0, 2500], ids=["direct", "gram"])
def test_counts_match_linear_svc(max_gram_size, monkeypatch):
    monkeypatch.setattr(svm, "MAX_GRAM_SIZE", max_gram_size)
    monkeypatch.setattr(descent, "MAX_GRAM_SIZE", max_gram_size)
    monkeypatch.setattr(descent, "TOLERANCE", 0.01)
    images, names = sample_images("train")
    _, labels = np.unique(names, return_inverse=True)

    filters = api.learn_filters(SAMPLE / "train", "f.h5", num_filters="4,5")
    layout = Layout.restore(api.info(filters)["extractor"]["layout"])
    network = api.load(filters)
    counts = network.set_params(normalize=False).transform(images)
    normalized = network.set_params(normalize=True).transform(images)
    assert_matches_liblinear(ArrayFeatures(counts, layout), normalized, labels, c=3)


def test_many_overlapping_classes_match_linear_svc():
    vectors, labels = make_classification(600, 30, n_informative=12, n_classes=20, random_state=0)
    assert_matches_liblinear(plain_features(vectors), vectors, labels, c=0.05)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (255, 0), (255, 1000)])
def test_the_scale_of_plain_features_does_not_matter(scale, offset):
    vectors, labels = make_classification(600, 20, weights=[0.9], class_sep=1.5, random_state=0)
    vectors = scale * vectors + offset
    classifier = api.SvmClassifier().fit(vectors[:300], labels[:300])
    assert classifier.score(vectors[300:], labels[300:]) > 0.93


def test_features_that_are_nearly_all_mean_give_finite_scores():
    vectors, labels = make_classification(100, 20, random_state=0)
    classifier = api.SvmClassifier().fit(vectors + 10_000, labels)
    assert np.isfinite(classifier.decision_function(vectors + 10_000)).all()


@pytest.mark.parametrize("balance", [False, True])
def test_least_squares_match_ridge_regression(balance):
    vectors, labels = make_classification(
        150, 200, n_informative=12, n_classes=11, weights=[0.3] + [0.07] * 10, random_state=0
    )
    settings = SvmSettings(c=0.02, loss="squares", balance=balance)
    head = train_svm(plain_features(vectors), labels, settings)

    class_sizes = np.bincount(labels)
    sample_weights = (class_sizes.mean() / class_sizes)[labels] if balance else None
    with_constant = np.column_stack([vectors, np.ones(len(vectors))])
    targets = 2 * np.eye(11)[labels] - 1
    reference = Ridge(0.5 / settings.c, fit_intercept=False)
    reference.fit(with_constant, targets, sample_weights)

    coefficients = np.column_stack([head.weights(), head.bias])
    np.testing.assert_allclose(coefficients, reference.coef_, atol=1e-4)


@pytest.mark.parametrize(("loss", "high", "low"), [("hinge", 10, 0.1), ("squares", 0.26, 0.0099)])
def test_c_is_low_for_noisy_labels_and_high_for_clean_ones(loss, high, low):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(200, 40)) / 40**0.5
    clean_labels = (vectors[:, 0] > 0).astype(int)
    noisy_labels = random.integers(0, 2, 200)

    def chosen_c(labels):
        svm = train_svm(plain_features(vectors), labels, SvmSettings(loss=loss))
        return svm.fitted_settings["c"]

    assert chosen_c(clean_labels) >= high
    assert chosen_c(noisy_labels) <= low


@pytest.mark.parametrize("loss", ["hinge", "squares"])
def test_one_image_of_each_class_is_enough(loss):
    head = train_svm(plain_features(np.eye(3)), np.arange(3), SvmSettings(loss=loss))
    assert head.scores(np.eye(3, dtype="f4")).argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("loss", ["hinge", "squares"])
def test_very_many_weights_take_a_byte_each_and_score_alike(loss, made, monkeypatch):
    exact = api.train_svm(made.store, "exact.h5", loss=loss, c=1)
    monkeypatch.setattr(svm, "MAX_FLOAT_WEIGHTS", 100)
    rounded = api.train_svm(made.store, "rounded.h5", loss=loss, c=1)

    assert dataset(exact, "head/weights").nbytes == 4 * dataset(rounded, "head/weights").nbytes
    exact_scores = api.classify(made.store, exact).scores
    np.testing.assert_allclose(api.classify(made.store, rounded).scores, exact_scores, atol=0.01)
