"""Predicting several tags an image: the ways to write them, the metrics and the exports."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics

import hybridnet_cli as api
from tests.support import hybridnet, needs_exporter, planes, rows_of, session_of
from tests.tasks.support import QUICK, TAGS, marked, tag_cells, write_labelled
from tests.web.support import serving


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("tags")
    pixels, has_tag = marked(60)
    train = write_labelled(home / "train", pixels, tags=tag_cells(has_tag))
    new_pixels, new_tags = marked(200, seed=1)
    new = write_labelled(home / "new", new_pixels, tags=tag_cells(new_tags))
    scores = api.run(train, workdir=home / "work", report=home / "report.html", **QUICK)
    return SimpleNamespace(
        train=train,
        new=new,
        pixels=new_pixels,
        has_tag=new_tags,
        scores=scores,
        model=scores["model"],
        report=home / "report.html",
    )


def answers_of(model, images):
    """Return images × tags twice: whether each is given, and its probability."""
    rows = rows_of(hybridnet("classify", images, "--model", model))
    is_given = [[tag in row["label"].split(";") for tag in TAGS] for row in rows]
    probabilities = [[row[f"p_{tag}"] for tag in TAGS] for row in rows]
    return np.array(is_given), np.array(probabilities, float)


def test_lists_of_tags_are_learned_and_the_metrics_hold_on_new_images(trained):
    new = api.evaluate(trained.new, model=trained.model)

    assert trained.scores["task"] == new["task"] == "tags"
    low, high = trained.scores["macro_f1_interval"]
    assert 0.8 < low <= new["macro_f1"] <= high
    assert new["calibration_error"] < 0.1


def test_the_metrics_are_those_of_the_printed_answers(trained):
    has_tag = trained.has_tag ^ (np.random.default_rng(0).random(trained.has_tag.shape) < 0.2)
    noisy = write_labelled("noisy", trained.pixels, tags=tag_cells(has_tag))
    is_given, probabilities = answers_of(trained.model, noisy)

    scores = json.loads(hybridnet("evaluate", noisy, "--model", trained.model, "--json").stdout)

    f1_scores = metrics.f1_score(has_tag, is_given, average=None)
    assert [row["f1"] for row in scores["per_tag"]] == pytest.approx(f1_scores)
    assert scores["macro_f1"] == pytest.approx(f1_scores.mean())
    auc = metrics.roc_auc_score(has_tag, probabilities)
    assert scores["macro_auc"] == pytest.approx(auc, abs=0.005)
    baseline = metrics.f1_score(has_tag, np.ones_like(has_tag), average="macro")
    assert scores["baseline_f1"] == pytest.approx(baseline)


def a_column_for_each(has_tag, yes, no):
    return dict(zip(TAGS, np.where(has_tag, yes, no).T, strict=True))


WAYS_TO_WRITE = {
    "bars": (lambda has_tag: {"tags": tag_cells(has_tag, " | ")}, None),
    "commas": (lambda has_tag: {"tags": tag_cells(has_tag, ", ")}, "tags"),
    "lists": (lambda has_tag: {"tags": [str(TAGS[row].tolist()) for row in has_tag]}, None),
    "ones": (lambda has_tag: a_column_for_each(has_tag, 1, 0), None),
    "ticks": (lambda has_tag: a_column_for_each(has_tag, "x", ""), "tags"),
    "words": (lambda has_tag: a_column_for_each(has_tag, "TRUE", "FALSE"), "tags"),
}


@pytest.mark.parametrize("way", WAYS_TO_WRITE)
def test_every_way_to_write_tags_gives_the_same_result(trained, way):
    columns_of, task = WAYS_TO_WRITE[way]
    pixels, has_tag = marked(60)
    folder = write_labelled("train", pixels, **columns_of(has_tag))

    assert api.run(folder, task=task, **QUICK)["per_tag"] == trained.scores["per_tag"]


@pytest.mark.parametrize("suffix", [".png", ""])
def test_long_lists_of_tags_are_not_taken_for_the_columns_of_the_table(suffix):
    pixels, has_tag = marked(30)
    cells = [f"leaf;green;{cell}" for cell in tag_cells(has_tag)]
    table = write_labelled("train", pixels, tags=cells) / "labels.csv"
    table.write_text(table.read_text().replace(".png", suffix))

    assert [row["label"] for row in api.run("train", **QUICK)["per_tag"]] == list(TAGS)


def test_a_row_for_each_tag_gives_the_same_result(trained):
    pixels, has_tag = marked(60)
    folder = write_labelled("train", pixels, tags=tag_cells(has_tag))
    cells = enumerate(tag_cells(has_tag))
    rows = [f"{index:03}.png,{tag}" for index, cell in cells for tag in cell.split(";")]
    (folder / "labels.csv").write_text("\n".join(["file,tag", *rows]))

    assert api.run(folder, task="tags", **QUICK)["per_tag"] == trained.scores["per_tag"]


def test_spaces_separate_tags_only_on_request():
    pixels, has_tag = marked(60)
    cells = tag_cells(has_tag[:, :2], " ", np.array(["band", "neutrophil"]))
    folder = write_labelled("train", pixels, label=cells)

    classes = api.run(folder, **QUICK)
    tags = api.run(folder, task="tags", **QUICK)

    assert "band neutrophil" in [row["label"] for row in classes["per_class"]]
    assert [row["label"] for row in tags["per_tag"]] == ["band", "neutrophil"]
    assert api.evaluate(folder, model=tags["model"], groups="none")["macro_f1"] > 0.9


def test_a_blank_cell_is_no_label_but_none_is_one():
    pixels, has_tag = marked(60)
    cells = tag_cells(has_tag)
    cells[:10] = [""] * 10
    assert "none" in cells

    scores = api.run(write_labelled("train", pixels, tags=cells), **QUICK)

    assert scores["count"] == 50


def test_a_rare_tag_is_named_and_not_scored():
    pixels, has_tag = marked(60)
    cells = tag_cells(has_tag)
    cells[:2] = "band;hole", "hole"

    scores = api.run(write_labelled("train", pixels, tags=cells), **QUICK)

    assert scores["unlearned_tags"] == ["hole"]
    assert [row["label"] for row in scores["per_tag"]] == list(TAGS)
    assert any("'hole' (on 2)" in note for note in scores["notes"])


def test_tags_that_no_image_shows_are_not_scored_as_learned():
    pixels, _ = marked(80)
    _, unrelated = marked(80, seed=5)

    scores = api.run(write_labelled("train", pixels, tags=tag_cells(unrelated)), **QUICK)

    assert scores["macro_auc"] < 0.6
    assert scores["macro_f1"] < scores["baseline_f1"]


def test_audit_puts_a_missing_tag_first():
    pixels, has_tag = marked(60)
    wrong = np.flatnonzero(has_tag[:, 0])[3]
    has_tag[wrong, 0] = False

    first = rows_of(hybridnet("audit", write_labelled("train", pixels, tags=tag_cells(has_tag))))[0]

    assert first["id"].endswith(f"{wrong:03}.png")


def test_two_models_are_compared_by_their_wrong_tags(trained):
    worse = api.run(trained.train, holdout=0, net="colour")["model"]

    result = hybridnet("evaluate", trained.new, "--model", worse, "--model", trained.model)

    assert "fewer wrong tags an image" in result.stdout


def test_the_report_and_the_plots_suit_tags(trained):
    page = trained.report.read_text()
    assert "Always giving every tag" in page
    assert "The hardest tag is" in page

    hybridnet("plot", "precision-recall", trained.model, trained.new, "--out", "curves.svg")
    assert "rust spot" in Path("curves.svg").read_text()


@needs_exporter
def test_the_server_and_the_exported_graph_give_the_answers_of_classify(trained):
    model = api.run(trained.train, holdout=0, net="colour")["model"]  # It is quick to export.
    is_given, probabilities = answers_of(model, trained.new)

    inputs = {"images": planes(trained.pixels[:10])}
    exported = session_of(model).run(["tags", "probabilities"], inputs)
    with serving(model) as server:
        _, answer = server.ask("/predict", (trained.new / "000.png").read_bytes())

    np.testing.assert_array_equal(exported[0], is_given[:10])
    np.testing.assert_allclose(exported[1], probabilities[:10], atol=0.005)
    assert answer["label"] == tag_cells(is_given)[0]
    assert [answer[f"p_{tag}"] for tag in TAGS] == pytest.approx(probabilities[0], abs=1e-4)


def test_the_classifier_takes_and_gives_a_matrix_of_tags(trained):
    pixels, has_tag = marked(60)
    with_empty_column = np.pad(has_tag, [(0, 0), (1, 0)]).astype(int)
    classifier = api.ImageClassifier(effort=2, config={"net": "covariance"})

    classifier.fit(pixels, with_empty_column)

    is_given, probabilities = answers_of(trained.model, trained.new)
    np.testing.assert_array_equal(classifier.predict(trained.pixels)[:, 1:], is_given)
    assert not classifier.predict(trained.pixels)[:, 0].any()
    predicted = classifier.predict_proba(trained.pixels)[:, 1:]
    np.testing.assert_allclose(predicted, probabilities, atol=1e-3)
