"""The estimators of single steps, beside scikit-learn's checks and the commands."""

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import hybridnet_cli as api
from tests.support import SMALL, dataset, stripes, write_npz

QUICK = {"epochs": 6, "learning_rate": 0.02}
HEADS = {
    "svm": api.SvmClassifier(),
    "knn": api.KnnClassifier(k=1),
    "mlp": api.MlpClassifier(hidden=16, **QUICK),
    "attn": api.AttentionClassifier(**QUICK),
}
EXTRACTORS = [api.HybridNet(**SMALL), api.DiscriminativeEncoder("16,4", epochs=40)]


@pytest.mark.parametrize(
    "head", ["svm", "knn", "mlp", pytest.param("attn", marks=pytest.mark.slow)]
)
def test_heads_pass_the_estimator_checks(head):
    estimator_checks.check_estimator(HEADS[head], on_skip=None)


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize(
    "check",
    [
        "estimator_cloneable",
        "estimator_repr",
        "no_attributes_set_in_init",
        "set_params",
        "valid_tag_types",
        "get_params_invariance",
        "parameters_default_constructible",
        "do_not_raise_errors_in_init_or_set_params",
        "mixin_order",
        "transformers_unfitted",
    ],
)
def test_extractors_pass_the_checks_that_need_no_flat_vectors(extractor, check):
    getattr(estimator_checks, f"check_{check}")(type(extractor).__name__, extractor)


def test_a_pipeline_in_a_parallel_grid_search_and_through_joblib():
    pipeline = make_pipeline(api.HybridNet(**SMALL), api.SvmClassifier())
    grid = {"hybridnet__block": [4, 12], "svmclassifier__c": [1, 10]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(*stripes())
    joblib.dump(search, "search.joblib")
    assert joblib.load("search.joblib").score(*stripes(seed=1)) == 1


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_an_extractor_is_the_one_that_the_command_makes(extractor):
    images, labels = stripes()
    source = write_npz("x.npz", images, labels)
    settings = {name: value for name, value in extractor.get_params().items() if value}
    settings.pop("normalize", None)
    command = api.learn_filters if isinstance(extractor, api.HybridNet) else api.train_encoder
    from_command = command(source, "command.h5", **settings)
    fingerprint = api.info(from_command)["fingerprint"]

    from_estimator = clone(extractor).fit(images, labels).save("estimator.h5")
    assert api.info(from_estimator, verify=True)["fingerprint"] == fingerprint

    store = api.load(api.extract(source, from_estimator, "store.h5"))
    loaded = api.load(from_command)
    for twin in loaded, store.extractor, clone(loaded).fit(images, labels):
        np.testing.assert_array_equal(twin.transform(images), store[:])
    assert api.info(store.extractor.save("again.h5"))["fingerprint"] == fingerprint


@pytest.mark.parametrize("head", HEADS)
def test_a_classifier_of_images_saves_and_loads_a_model_file(head):
    images, labels = stripes()
    test_images, test_labels = stripes(4, seed=1)
    extractor = api.HybridNet(**SMALL, augment="shift")
    fitted = clone(HEADS[head]).set_params(extractor=extractor).fit(images, labels)
    assert fitted.score(test_images, test_labels) == 1
    assert api.info(fitted.save("model.h5"), verify=True)["settings"]["head"] == head

    predictions = api.classify(write_npz("x.npz", test_images, test_labels), "model.h5")
    loaded = api.load("model.h5")
    assert type(loaded) is type(fitted)
    assert predictions.labels == test_labels.astype(str).tolist()
    assert predictions.labels == loaded.predict(test_images).tolist()
    for classifier in fitted, loaded:
        probabilities = classifier.predict_proba(test_images)
        np.testing.assert_allclose(probabilities, predictions.probabilities, atol=1e-5)
        if head == "svm":
            scores = classifier.decision_function(test_images)
            np.testing.assert_allclose(scores, predictions.scores, atol=1e-5)
    assert clone(loaded).fit(images, labels).score(test_images, test_labels) == 1


def test_a_head_on_a_store_is_the_one_that_the_command_makes(made):
    store = api.FeatureStore(made.store)
    fitted = api.SvmClassifier().fit(store)
    assert api.info(fitted.save("model.h5")) == api.info(made.model)
    assert fitted.score(store, store.labels) == 1
    other = api.learn_filters(made.test, "other.h5", **SMALL)
    with pytest.raises(api.HybridNetError, match="other filters"):
        fitted.predict(api.load(api.extract(made.test, other, "store.h5")))


def test_saving_loses_nothing():
    images, labels = stripes()
    api.HybridNet(**SMALL).fit(images).save("f.h5")
    before = dataset("f.h5", "extractor/pca/layer1/weights")
    with pytest.raises(api.HybridNetError, match="--force"):
        api.HybridNet(**SMALL).fit(images[:9]).save("f.h5")
    np.testing.assert_array_equal(dataset("f.h5", "extractor/pca/layer1/weights"), before)
    with pytest.raises(api.HybridNetError, match="holds its extractor"):
        api.SvmClassifier().fit(images.reshape(24, -1), labels).save("m.h5")


def test_classes_are_in_scikit_learns_order_and_the_files_in_ours():
    images, labels = stripes(2, classes=12)
    fitted = api.KnnClassifier(api.HybridNet(**SMALL), k=1).fit(images, labels.astype(str))
    assert dataset(fitted.save("m.h5"), "classes") == [str(k) for k in range(12)]
    for classifier in fitted, api.load("m.h5"):
        assert classifier.classes_.tolist() == sorted(map(str, range(12)))
        likeliest = classifier.predict_proba(images).argmax(axis=1)
        assert (classifier.classes_[likeliest] == labels.astype(str)).all()


def test_features_of_a_store_are_never_taken_for_images(made):
    fitted = api.load(made.model)
    counts = api.FeatureStore(made.store, normalize=False)
    assert fitted.score(counts[:], counts.targets) == 1
    with pytest.raises(api.SettingsError, match="normalize=False"):
        fitted.predict(api.FeatureStore(made.store)[:])


@pytest.mark.parametrize("head", HEADS)
def test_balance_finds_more_of_a_rare_class(head):
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1], [380, 20])
    features = random.normal(labels[:, None], 1, (400, 2))
    of_rare_class = random.normal(1, 1, (200, 2))

    def recall(balance):
        classifier = clone(HEADS[head]).set_params(balance=balance)
        if head == "knn":
            classifier.set_params(k=9)
        return classifier.fit(features, labels).predict(of_rare_class).mean()

    assert recall(balance=True) > recall(balance=False) + 0.25
