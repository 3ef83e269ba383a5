import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image
from sklearn.model_selection import GroupKFold, cross_val_score

import hybridnet_cli as api
from tests.support import stripes, write_folder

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
        assert (
            classifier.score(images, labels) == 1
            if labels is not None
            else classifier.notes_ == scores["notes"]
        )


def test_it_leaves_no_files_and_always_names_a_class(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", os.getcwd())
    sized = [np.pad(image, n % 3, "reflect") for n, image in enumerate(IMAGES)]
    classifier = pickle.loads(pickle.dumps(api.ImageClassifier(effort=2).fit(sized, 10 * LABELS)))
    frames = [*NEW, np.full((20, 9), 128, "u1")]
    assert classifier.predict(frames).tolist()[:-1] == (10 * NEW_LABELS).tolist()
    assert classifier.predict(frames)[-1] in classifier.classes_
    np.testing.assert_allclose(classifier.predict_proba(frames).sum(axis=1), 1)
    assert classifier.classify(frames).labels[-1] == ""
    assert classifier.plot("confusion")._repr_png_().startswith(b"\x89PNG")
    assert classifier.plot("heatmap", NEW[:1]).axes
    assert not os.listdir()
    with pytest.raises(api.HybridNetError, match="--scale"):
        classifier.predict(NEW.astype(float))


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
