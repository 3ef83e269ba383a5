"""audit and suggest, and their pages."""

import base64
import csv
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.labelling import findings
from hybridnet_cli.labelling.next_labels import next_to_label
from hybridnet_cli.validation.splits import Folds
from tests.images import textures
from tests.support import hybridnet, write_npz


def pool(count):
    """Write textures to a folder, and return their paths."""
    Path("pool").mkdir()
    for number, image in enumerate(textures(count)[0]):
        Image.fromarray(image).save(f"pool/{number}.png")
    return [f"pool/{number}.png" for number in range(count)]


def true_label(path):
    """Return the class of one of `pool`'s images."""
    return "abc"[int(Path(path).stem) % 3]


def table(rows):
    with open("labels.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *rows])
    return "labels.csv"


def test_audit_finds_each_kind_of_fault_and_little_else():
    paths = pool(60)
    labels = ["abc"[number % 3] for number in range(60)]
    assert api.audit(table(zip(paths, labels, strict=True))) == []

    labels[4] = "c"
    labels[9] = "b"
    shutil.copy(paths[2], "pool/twin.png")
    Image.new("L", (16, 16), 90).save("pool/blank.png")
    Image.fromarray(np.uint8(np.indices((16, 16)).sum(axis=0) % 2 * 255)).save("pool/board.png")
    Path("pool/cut.png").write_bytes(Path(paths[0]).read_bytes()[:60])
    more = [(f"pool/{name}.png", "a") for name in ("twin", "blank", "board", "cut")]
    said = hybridnet("audit", table([*zip(paths, labels, strict=True), *more])).stdout
    header, *rows = csv.reader(said.splitlines(), delimiter="\t")

    details = {(Path(name).stem, issue): detail for name, issue, _, detail in rows}
    assert header == ["id", "issue", "score", "detail"]
    assert details["4", "label"] == "labelled c; looks like b"
    assert details["9", "label"] == "labelled b; looks like a"
    assert details["twin", "duplicate"] == "looks like pool/2.png, which is labelled c"
    assert [name for name, issue in details if issue == "outlier"] == ["cut", "blank", "board"]
    assert {name for name, _ in details} <= {"2", "4", "9", "twin", "blank", "board", "cut"}


def doubted_ids(source, **settings):
    return [finding.id for finding in api.audit(source, **settings) if finding.issue == "label"]


def test_a_group_does_not_confirm_its_own_label():
    # The first image gets seven copies, and all eight get the wrong label.
    images, labels = textures(45)
    parts = np.r_[:45, [0] * 7]
    labels = np.where(parts == 0, 1, labels[parts])
    np.savez("x.npz", images=images[parts], labels=labels, part=parts)
    assert not doubted_ids("x.npz", groups="none")

    by_part = api.audit("x.npz", groups="part")
    assert [finding.issue for finding in by_part] == ["label"] * 8
    assert {finding.detail for finding in by_part} == {"labelled 1; looks like 0"}
    assert sorted(doubted_ids("x.npz")) == sorted(finding.id for finding in by_part)


def test_audit_judges_the_first_image_of_a_class_too():
    images, labels = textures(30)
    labels[1] = 0
    assert doubted_ids(write_npz("x.npz", images[1:], labels[1:])) == ["x.npz:0"]


def test_retakes_outvote_the_one_that_is_labelled_otherwise():
    images, labels = textures(45)
    source = write_npz("x.npz", np.r_[images, [images[0]] * 3], np.r_[labels, 0, 0, 1])
    assert doubted_ids(source) == ["x.npz:47"]


def test_many_images_are_scored_in_folds_to_the_same_effect(monkeypatch):
    labels = np.r_[np.arange(90) % 3, 3]
    points = np.eye(4)[labels] + np.random.default_rng(0).normal(0, 0.1, (91, 4))
    exact = findings.held_out_scores(points, Folds(labels))
    monkeypatch.setattr(findings, "MAX_GRAM_SIZE", 50)
    by_folds = findings.held_out_scores(points, Folds(labels))

    order = by_folds.indices.argsort()
    np.testing.assert_array_equal(by_folds.indices[order], exact.indices)
    assert abs(by_folds.scores[order] - exact.scores).mean() < 0.05
    np.testing.assert_array_equal(by_folds.scores[order].argmax(axis=1), labels[exact.indices])


def test_each_choice_lowers_the_variance_most():
    points = np.random.default_rng(0).normal(size=(12, 5))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    kernel = points @ points.T + 0.3

    def variance_given(indices):
        noisy = kernel[np.ix_(indices, indices)] + 0.5 * np.eye(len(indices))
        return np.trace(kernel - kernel[:, indices] @ np.linalg.solve(noisy, kernel[indices]))

    wanted = []
    for _ in range(4):
        candidates = set(range(12)) - set(wanted)
        wanted.append(min(candidates, key=lambda index: variance_given([*wanted, index])))
    chosen = next_to_label(points[:0], points, 4)
    assert chosen == wanted


def test_rounds_of_suggestions_share_their_features_and_lead_to_a_model(caplog):
    paths = pool(30)
    first = api.suggest("pool", count=6)
    labels = {suggestion.id: true_label(suggestion.id) for suggestion in first}
    assert set(labels.values()) == {"a", "b", "c"}
    assert not any(suggestion.guess for suggestion in first)

    embeddings = Path("hybridnet-run/survey.h5")
    inode = embeddings.stat().st_ino
    second = api.suggest(table(labels.items()), unlabelled="pool", count=5)
    assert second == api.suggest(table((path, labels.get(path)) for path in paths), count=5)
    assert embeddings.stat().st_ino == inode
    assert labels.keys().isdisjoint(path for path, _ in second)
    assert [guess for _, guess in second] == [true_label(path) for path, _ in second]

    assert api.run("labels.csv", effort=0, holdout=0)["train_count"] == 6
    assert "left out 24 of its 30 images" in caplog.text
    with pytest.raises(HybridNetError, match="every image has a label"):
        api.suggest(table(labels.items()))


def test_run_mentions_audit_only_if_labels_look_wrong():
    images, labels = textures(90)
    for changed in 0, 8:
        labels[:changed] = (labels[:changed] + 1) % 3
        scores = api.run(
            write_npz("x.npz", images, labels), net="covariance", effort=0, groups="none"
        )
        assert any("hybridnet audit" in advice for advice in scores["advice"]) == bool(changed)


def test_the_pages_are_for_looking_and_point_to_the_app(chromium):
    paths = pool(30)
    Path(paths[4]).rename("pool/<b>4.png")
    paths[4] = "pool/<b>4.png"
    labels = ["abc"[number % 3] for number in range(30)]
    labels[4] = "c"
    api.audit("pool", labels=table(zip(paths, labels, strict=True)), report="audit.html")
    picks = api.suggest("pool", count=5, report="next.html")
    assert api.suggest("pool", count=5, report="next.html") == picks  # It replaces its own page.

    with chromium.new_page() as page:
        page.goto(Path("audit.html").absolute().as_uri())
        assert page.inner_text("pre") == "hybridnet label pool --labels=labels.csv"
        assert page.locator("li").all_inner_texts() == ["labelled c; looks like b\npool/<b>4.png"]
        page.goto(Path("next.html").absolute().as_uri())
        assert page.locator("li > bdi").all_inner_texts() == [pick.id for pick in picks]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [16] * 5
        assert not page.locator("button, input").count()


def test_pictures_keep_their_brightness_against_each_other():
    images = textures(4)[0]
    images[0] //= 4
    picks = api.suggest(write_npz("x.npz", images), count=4, report="page.html")
    contents = re.findall('base64,(.*?)"', Path("page.html").read_text("utf-8"))
    means = {
        pick.id: np.mean(Image.open(io.BytesIO(base64.b64decode(content))))
        for pick, content in zip(picks, contents, strict=True)
    }
    assert means["x.npz:0"] < means["x.npz:3"] / 3
