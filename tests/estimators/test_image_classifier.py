import os
import pickle
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_score

import hybridnet_cli as api
from hybridnet_cli.commands.choices import training_choices
from tests.support import RELEASED, dataset, stripes, write_folder

IMAGES, LABELS = stripes(6, (16, 16))
NEW, NEW_LABELS = stripes(2, (16, 16), seed=1)


def test_every_form_of_images_gives_the_model_of_the_command():
    folder = write_folder(Path("images"), IMAGES, LABELS)
    scores, paths = api.run(folder, effort=4), sorted(folder.glob("*/*"))
    forms = (
        IMAGES,
        list(IMAGES),
        list(map(Image.open, paths)),
        paths,
        np.array(list(map(str, paths))),
    )
    for images, labels in *((form, LABELS) for form in forms), (folder, None):
        classifier = api.ImageClassifier(effort=4).fit(images, labels)
        saved = api.info(classifier.save("m.h5", force=True), verify=True)
        assert saved["fingerprint"] == api.info(scores["model"])["fingerprint"]
        assert classifier.scores_["confusion"] == scores["confusion"]
        assert classifier.score(NEW, NEW_LABELS) == 1
    assert classifier.notes_ == scores["notes"]


def test_it_touches_no_file(monkeypatch):
    def refuse(*arguments, **_):
        pytest.fail(f"a file or folder was made: {arguments}")

    monkeypatch.setattr(h5py, "File", refuse)
    monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    classifier = api.ImageClassifier(effort=2).fit(IMAGES, LABELS)
    assert classifier.classify(NEW, per_group=True, where=True).labels == list("001122")
    assert not os.listdir()


def test_predict_names_a_class_where_classify_declines():
    sized = [np.pad(image, index % 3, "reflect") for index, image in enumerate(IMAGES)]
    classifier = pickle.loads(pickle.dumps(api.ImageClassifier(effort=2).fit(sized, 10 * LABELS)))
    frames = [*NEW, np.full((20, 9), 128, "u1")]

    answers = classifier.classify(frames)
    assert answers.labels == [*map(str, 10 * NEW_LABELS), ""]
    assert answers.reasons[-1] == "blank"
    assert classifier.predict(frames).tolist() == (10 * answers.scores.argmax(axis=1)).tolist()
    np.testing.assert_allclose(classifier.predict_proba(frames), answers.probabilities, atol=1e-6)
    with pytest.raises(api.HybridNetError, match="--scale"):
        classifier.predict(NEW.astype(float))


def test_plots_show_the_held_out_predictions_or_new_images():
    classifier = api.ImageClassifier(effort=2).fit(IMAGES, LABELS)

    def counts(figure):
        return [text.get_text() for text in figure.axes[0].texts]

    assert counts(classifier.plot("confusion")) == ["6", "6", "6"]
    assert counts(classifier.plot("confusion", NEW, NEW_LABELS)) == ["2", "2", "2"]
    titles = [axes.get_title() for axes in classifier.plot("heatmap", NEW[2:3], class_="2").axes]
    assert titles[0].endswith("→ 1") and titles[1].startswith("for 2")
    with pytest.raises(api.HybridNetError, match=r"^the model: .*needs images too; give X and y$"):
        classifier.plot("heatmap")
    with pytest.raises(api.HybridNetError, match="needs labelled images"):
        classifier.plot("mistakes", NEW)


def test_a_saved_model_loads_as_an_image_classifier_that_answers_alike():
    fitted = api.ImageClassifier(effort=2, balance=True, seed=3).fit(IMAGES, LABELS)
    loaded = api.load(fitted.save("model.h5"))

    assert type(loaded) is api.ImageClassifier
    assert (loaded.balance, loaded.seed) == (True, 3)
    assert loaded.predict(NEW).tolist() == list("001122")
    np.testing.assert_array_equal(loaded.predict_proba(NEW), fitted.predict_proba(NEW))
    assert loaded.classify(NEW).labels == fitted.classify(NEW).labels
    assert api.info(loaded.save("again.h5"), verify=True) == api.info("model.h5", verify=True)


@pytest.mark.parametrize(
    "settings",
    [
        dict(effort=2, head="knn", k=3, augment="mirror"),
        dict(preset="digits", branch=["num-filters=2,2", "num-filters=3,2:block=8"], c=2),
        dict(effort=2, normal="0", min_recall=0.9, seed=5),
        dict(effort=1, groups="none", folds=2),
    ],
)
def test_a_clone_of_a_loaded_model_trains_as_the_run_did(settings):
    folder = write_folder(Path("images"), IMAGES, LABELS)
    scores = api.run(folder, **settings)
    again = clone(api.load(scores["model"])).fit(folder)
    saved = again.save("again.h5")
    assert api.info(saved)["fingerprint"] == api.info(scores["model"])["fingerprint"]
    assert again.scores_["about"] == scores["about"]


def test_the_recorded_settings_hold_no_path():
    Path("private/network").mkdir(parents=True)
    choices = training_choices(
        {
            "pretrained": ("private/network", "resnet18"),
            "branch": ("net=backbone:model=private/network",),
            "ideal": ("medoid", "cat=private/cat.png"),
            "labels": "private/labels.csv",
            "workdir": "private",
        }
    )
    assert choices == {
        "pretrained": ["local", "resnet18"],
        "branch": ["net=backbone:model=local"],
        "ideal": ["medoid", "cat=local"],
    }


def test_classify_reads_paths_as_its_keywords_say():
    folder = write_folder(Path("new"), NEW, NEW_LABELS)
    (folder / "0/broken.png").write_text("not an image")
    classifier = api.ImageClassifier(effort=1).fit(IMAGES, LABELS)
    assert len(classifier.classify(folder, on_error="skip").ids) == len(NEW)
    assert len(classifier.classify(folder / "1", limit=1).ids) == 1


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("image-classifier", "SvmClassifier"),
        ("knn", "KnnClassifier"),
        ("svm-classifier", "SvmClassifier"),
    ],
)
def test_a_released_model_loads_as_the_estimator_of_its_head(name, kind):
    folder = RELEASED / "v3/runs"
    loaded = api.load(folder / f"{name}.h5")
    assert type(loaded).__name__ == kind
    reasons = loaded.classify(np.load(folder / "new.npz")["images"]).reasons
    assert reasons == dataset(folder / f"{name}-preds.h5", "reasons")


@pytest.mark.parametrize("known_faults", [False, True])
def test_with_a_good_class_no_other_part_passes(known_faults):
    images, labels = stripes(12, (32, 32))
    is_trained = labels < (2 if known_faults else 1)
    classifier = api.ImageClassifier(normal=0, effort=2, find_groups=False)
    classifier.fit(images[is_trained], labels[is_trained])

    new, _ = stripes(4, (32, 32), seed=1)
    predicted = classifier.predict([*new, np.full((32, 32), 128, "u1")]).tolist()
    assert predicted[:4].count("0") >= 3
    assert predicted[4:8] == ["1" if known_faults else "anomaly"] * 4
    assert "0" not in predicted[8:]
    assert classifier.scores_["task"] == "pass_fail"
    with pytest.raises(api.HybridNetError, match="no calibrated probabilities"):
        classifier.predict_proba(new)


def test_groups_in_cross_validation():
    groups, classifier = np.arange(18) % 3, api.ImageClassifier(effort=1)
    scores = cross_val_score(
        classifier, list(IMAGES), LABELS, groups=groups, cv=GroupKFold(3), params={"groups": groups}
    )
    assert scores.tolist() == [1, 1, 1]
    assert classifier.fit(IMAGES, LABELS, groups).scores_["group_count"] <= 3


def test_results_become_tables_and_names_stay_text():
    classifier = api.ImageClassifier(effort=1).fit(IMAGES, np.array(["<b>", "a", "b"])[LABELS])
    table = classifier.predictions_.to_pandas()
    assert table["label"].tolist() == table["truth"].tolist() and table["p(<b>)"][0] > 0.5
    assert pandas.DataFrame(classifier.scores_["per_class"])["count"].tolist() == [6, 6, 6]
    for result in classifier.scores_, classifier.predictions_:
        assert "&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()


def test_a_notebook_shows_that_nothing_was_measured():
    classifier = api.ImageClassifier(effort=1, config={"holdout": 0}).fit(IMAGES, LABELS)
    assert "not measured" in classifier.scores_._repr_html_()
