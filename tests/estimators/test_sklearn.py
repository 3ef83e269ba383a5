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
def test_extractors_pass_the_checks_that_need_no_flat_rows(extractor, check):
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
    fitted, source = clone(extractor).fit(images, labels), write_npz("x.npz", images, labels)
    given = {k: v for k, v in extractor.get_params().items() if v and k != "normalize"}
    stage = api.learn_filters if isinstance(extractor, api.HybridNet) else api.train_encoder
    theirs = stage(source, "theirs.h5", **given)
    assert api.info(fitted.save("ours.h5"), True)["fingerprint"] == api.info(theirs)["fingerprint"]
    store = api.load(api.extract(source, "ours.h5", "store.h5"))
    for twin in api.load(theirs), store.extractor, clone(api.load(theirs)).fit(images, labels):
        np.testing.assert_array_equal(twin.transform(images), store[:])
    assert api.info(store.extractor.save("again.h5"))["fingerprint"] == store._store.extractor


@pytest.mark.parametrize("head", HEADS)
def test_a_classifier_of_images_saves_and_loads_a_model_file(head):
    (images, labels), test = stripes(), stripes(4, seed=1)
    extractor = api.HybridNet(**SMALL, augment="shift")
    fitted = clone(HEADS[head]).set_params(extractor=extractor).fit(images, labels)
    assert fitted.score(*test) == 1
    assert api.info(fitted.save("model.h5"), verify=True)["settings"]["head"] == head
    theirs, loaded = api.classify(write_npz("x.npz", *test), "model.h5"), api.load("model.h5")
    assert type(loaded) is type(fitted)
    assert theirs.labels == loaded.predict(test[0]).tolist() == [*map(str, test[1])]
    for each in fitted, loaded:
        np.testing.assert_allclose(each.predict_proba(test[0]), theirs.probabilities, atol=1e-5)
        if head == "svm":
            np.testing.assert_allclose(each.decision_function(test[0]), theirs.scores, atol=1e-5)
    assert clone(loaded).fit(images, labels).score(*test) == 1


def test_a_head_on_a_store_is_the_one_that_the_command_makes(made):
    fitted = api.SvmClassifier().fit(store := api.FeatureStore(made.store))
    assert api.info(fitted.save("model.h5")) == api.info(made.model)
    assert fitted.score(store, store.labels) == 1
    other = api.learn_filters(made.test, "other.h5", **SMALL)
    with pytest.raises(api.HybridNetError, match="other filters"):
        fitted.predict(api.load(api.extract(made.test, other, "store.h5")))


def test_saving_loses_nothing(made):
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
    for each in fitted, api.load("m.h5"):
        assert each.classes_.tolist() == sorted(map(str, range(12)))
        assert (each.classes_[each.predict_proba(images).argmax(1)] == labels.astype(str)).all()


def test_rows_of_a_store_are_never_taken_for_images(made):
    fitted, counts = api.load(made.model), api.FeatureStore(made.store, normalize=False)
    assert fitted.score(counts[:], counts.targets) == 1
    with pytest.raises(api.SettingsError, match="normalize=False"):
        fitted.predict(api.FeatureStore(made.store)[:])


@pytest.mark.parametrize("head", HEADS)
def test_balance_finds_more_of_a_rare_class(head):
    random, labels = np.random.default_rng(0), np.repeat([0, 1], [380, 20])
    rows, rare = random.normal(labels[:, None], 1, (400, 2)), random.normal(1, 1, (200, 2))
    own = clone(HEADS[head]).set_params(**{"k": 9} if head == "knn" else {})
    plain, balanced = (own.set_params(balance=b).fit(rows, labels).predict(rare) for b in (0, 1))
    assert balanced.mean() > plain.mean() + 0.25
