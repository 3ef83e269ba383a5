"""audit and suggest, and the page that closes their loop."""

import base64
import csv
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.labelling import suspects
from hybridnet_cli.labelling.next_labels import next_to_label
from hybridnet_cli.validation.splits import Folds
from tests.support import hybridnet, write_npz


def textures(count, seed=0):
    """Noise that is smeared down, across or aslant, in turn."""
    noise, labels = np.random.default_rng(seed).random((count, 16, 16)), np.arange(count) % 3
    for label, axes in enumerate([1, 2, (1, 2)]):
        own = noise[labels == label]
        noise[labels == label] = sum(np.roll(own, n, axes) for n in range(5)) / 5
    return np.uint8(255 * noise), labels


def pool(count):
    Path("pool").mkdir()
    for number, image in enumerate(textures(count)[0]):
        Image.fromarray(image).save(f"pool/{number}.png")
    return [f"pool/{number}.png" for number in range(count)]


def table(rows, header=("path", "label")):
    with open("labels.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return "labels.csv"


def test_audit_finds_each_kind_of_fault_and_little_else():
    paths = pool(60)
    labels = ["abc"[number % 3] for number in range(60)]
    assert api.audit(table(zip(paths, labels, strict=True))) == []
    labels[4], labels[9] = "c", "b"
    shutil.copy(paths[2], "pool/twin.png")
    Image.new("L", (16, 16), 90).save("pool/blank.png")
    Image.fromarray(np.uint8(np.indices((16, 16)).sum(axis=0) % 2 * 255)).save("pool/board.png")
    Path("pool/cut.png").write_bytes(Path(paths[0]).read_bytes()[:60])
    more = [(f"pool/{name}.png", "a") for name in ("twin", "blank", "board", "cut")]
    said = hybridnet("audit", table([*zip(paths, labels, strict=True), *more])).stdout
    header, *rows = csv.reader(said.splitlines(), delimiter="\t")
    found = {(Path(name).stem, issue): detail for name, issue, _, detail in rows}
    assert header == ["id", "issue", "score", "detail"]
    assert found["4", "label"] == "labelled c; looks like b"
    assert found["9", "label"] == "labelled b; looks like a"
    assert found["twin", "duplicate"] == "looks like pool/2.png, which is labelled c"
    assert [name for name, issue in found if issue == "outlier"] == ["cut", "blank", "board"]
    assert {name for name, _ in found} <= {"2", "4", "9", "twin", "blank", "board", "cut"}


def test_a_group_does_not_vouch_for_its_own_label():
    images, labels = textures(45)
    images, labels = np.r_[images, [images[0]] * 7], np.r_[labels, [0] * 7]
    parts, labels[0], labels[45:] = np.r_[:45, [0] * 7], 1, 1
    np.savez("x.npz", images=images, labels=labels, part=parts)
    assert "label" not in {each.issue for each in api.audit("x.npz", groups="none")}
    found = api.audit("x.npz", groups="part")
    assert {(each.issue, each.detail) for each in found} == {("label", "labelled 1; looks like 0")}
    assert len(found) == 8
    unasked = [each for each in api.audit("x.npz") if each.issue == "label"]
    assert sorted(each.id for each in unasked) == sorted(each.id for each in found)


def test_audit_judges_the_first_image_of_a_class_too():
    images, labels = textures(30)
    labels[1] = 0
    found = api.audit(write_npz("x.npz", images[1:], labels[1:]))
    assert [each.id for each in found if each.issue == "label"] == ["x.npz:0"]


def test_retakes_outvote_the_one_that_is_labelled_otherwise():
    images, labels = textures(45)
    found = api.audit(write_npz("x.npz", np.r_[images, [images[0]] * 3], np.r_[labels, 0, 0, 1]))
    assert [each.id for each in found if each.issue == "label"] == ["x.npz:47"]


def test_many_images_are_scored_in_folds_to_the_same_effect(monkeypatch):
    labels = np.r_[np.arange(90) % 3, 3]
    points = np.eye(4)[labels] + np.random.default_rng(0).normal(0, 0.1, (91, 4))
    exact = suspects.held_out_scores(points, Folds(labels))
    monkeypatch.setattr(suspects, "MAX_GRAM_SIZE", 50)
    by_folds = suspects.held_out_scores(points, Folds(labels))
    order = by_folds.indices.argsort()
    np.testing.assert_array_equal(by_folds.indices[order], exact.indices)
    assert abs(by_folds.scores[order] - exact.scores).mean() < 0.05
    np.testing.assert_array_equal(by_folds.scores[order].argmax(axis=1), labels[exact.indices])


def test_each_choice_lowers_the_variance_most():
    points = np.random.default_rng(0).normal(size=(12, 5))
    points /= np.linalg.norm(points, axis=1, keepdims=True)

    kernel = points @ points.T + 0.3

    def variance(rows):
        own = kernel[np.ix_(rows, rows)] + 0.5 * np.eye(len(rows))
        return np.trace(kernel - kernel[:, rows] @ np.linalg.solve(own, kernel[rows]))

    wanted = []
    for _ in range(4):
        wanted.append(min(set(range(12)) - {*wanted}, key=lambda row: variance([*wanted, row])))
    assert next_to_label(points[:0], np.empty(0, int), points, 4)[0] == wanted


def test_rounds_of_suggestions_share_their_features_and_lead_to_a_model(caplog):
    paths = pool(30)
    first = api.suggest("pool", count=6)
    assert {int(Path(name).stem) % 3 for name, _ in first} == {0, 1, 2}
    assert not any(each.guess for each in first)
    known, store = (
        {name: "abc"[int(Path(name).stem) % 3] for name, _ in first},
        Path("hybridnet-run/survey.h5"),
    )
    made = store.stat().st_ino
    second = api.suggest(table(known.items()), unlabelled="pool", count=5)
    assert second == api.suggest(table((name, known.get(name)) for name in paths), count=5)
    assert store.stat().st_ino == made
    assert known.keys().isdisjoint(name for name, _ in second)
    assert [guess for _, guess in second] == ["abc"[int(Path(n).stem) % 3] for n, _ in second]
    assert api.run("labels.csv", effort=0, holdout=0)["train_count"] == 6
    assert "left out 24 of its 30 images" in caplog.text
    with pytest.raises(HybridNetError, match="every image has a label"):
        api.suggest(table(known.items()))


def test_no_label_or_group_is_lost_on_the_way_to_the_page():
    def saved(*images, **flags):
        api.suggest(images, count=1, report="page.html", **flags)
        data = re.search('application/json">(.*?)</script>', Path("page.html").read_text())[1]
        return {Path(path).stem: rest for path, *rest in json.loads(data)["table"][1:]}

    paths = pool(12)
    shutil.make_archive("wrapped", "zip", ".", "pool")
    assert saved("wrapped.zip")["7"] == [""]
    rows = [(paths[0], "'1.0", "p"), (paths[1], "'NA", "q"), *((p, "", "r") for p in paths[2:])]
    assert saved(table(rows, ("path", "label", "group")))["1"] == ["NA", "q"]
    found = saved(paths[5], unlabelled="labels.csv", group_pattern=r"(\d).png")
    assert (found["0"], found["11"]) == (["1.0", "p", "0"], ["", "r", "1"])
    with pytest.raises(HybridNetError, match="would lose labels"):
        saved("labels.csv", limit=5)


def test_run_mentions_audit_only_if_labels_look_wrong():
    images, labels = textures(90)
    for changed in 0, 8:
        labels[:changed] = (labels[:changed] + 1) % 3
        scores = api.run(
            write_npz("x.npz", images, labels), net="covariance", effort=0, groups="none"
        )
        assert any("hybridnet audit" in each for each in scores["advice"]) == bool(changed)


@pytest.fixture
def opened(chromium):
    """Opens pages as tabs of one browser, in which no script may fail."""
    errors = []

    def open_tab(name):
        (page := context.new_page()).on("pageerror", lambda error: errors.append(error))
        page.goto(Path(name).absolute().as_uri())
        return page

    with chromium.new_context() as context:
        context.set_default_timeout(10_000)
        yield open_tab
    assert not errors


def save(page):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("downloads/labels.csv")
    with open("downloads/labels.csv", encoding="utf-8-sig", newline="") as file:
        return {Path(row.pop("path")).stem: row for row in csv.DictReader(file)}


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_the_page_saves_a_table_that_closes_the_loop(opened):
    pool(12)
    Path("pool/0.png").rename('pool/<script>"é, &.png')
    shutil.make_archive("pool", "zip", "pool")
    classes = ['</script><b>"x", y', "=1+1", "1.0"]

    first = api.suggest("pool.zip", count=6, report="next.html")
    page = opened("next.html")
    for name in classes:
        page.fill("#name", name)
        page.press("#name", "Enter")
    assert page.locator("article img").first.evaluate("image => image.naturalWidth") == 16
    page.get_by_role("button", name="1 </script>").click()
    press(page, "2", "3", "1", "2", "3")
    save(page)
    assert '"\'=1+1"' in Path("downloads/labels.csv").read_text()

    second = api.suggest("downloads/labels.csv", count=2, report="next.html")
    (page := opened("next.html")).keyboard.press("Enter")
    assert not page.locator("b").count()
    assert page.locator("#classes button").all_inner_texts()[1:3] == ["2 =1+1", "3 1.0"]
    save(page)

    api.run("downloads/labels.csv", effort=0, holdout=0)
    store = api.FeatureStore("hybridnet-run/train.h5")
    wanted = {Path(each.id).name: label for each, label in zip(first, classes * 2, strict=True)}
    wanted[Path(second[0].id).name] = second[0].guess
    assert {Path(i).name: label for i, label in zip(store.ids, store.labels, strict=True)} == wanted


def test_work_on_the_page_survives_and_can_be_corrected(opened):
    rows = [(path, "abc"[n % 3] * (n < 6)) for n, path in enumerate(pool(30))]
    picks = [Path(name).stem for name, _ in api.suggest(table(rows), count=20, report="next.html")]
    page = opened("next.html")
    press(page, "3", "ArrowLeft", "Enter", "2", "1", "Control+z")  # Enter leaves a given label.
    page.close()
    page = opened("next.html")
    assert page.inner_text("#status") == "2 of 20 done. Kept in this browser; not saved yet."
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    press(page, "1")  # It only brings the picture back.
    assert [save(page)[name]["label"] for name in picks[:3]] == ["c", "b", ""]
    assert "Saved" in page.inner_text("#status")

    api.suggest(table(rows[::-1]), count=20, report="again.html")
    assert [save(opened("again.html"))[name]["label"] for name in picks[:2]] == ["c", "b"]

    page.reload()
    page.select_option("#filter", "earlier")
    page.locator("article:visible").first.click()
    press(page, "Space")
    assert page.locator("#zoom img").bounding_box()["height"] > 400
    press(page, "Escape", "2")
    page.click("#edit")
    for old, new in ("a", "z"), ("b", "c"):
        page.get_by_label(f"Name of {old}").fill(new)
        press(page, "Enter")
    press(page, "Escape")
    assert page.locator("#classes button").all_inner_texts() == ["1 z", "3 c", "0 no label"]
    saved = save(page)
    assert [saved[name]["label"] for name in [*"0123", *picks[:2]]] == [*"ccczcc"]
    page.click("#edit")
    page.get_by_role("button", name="Remove").last.click()
    press(page, "Escape")
    assert {row["label"] for row in save(page).values()} == {"", "z"}
    page.click("#undo")
    assert save(page) == saved


def test_keys_work_after_each_field_and_a_typed_name_is_not_lost(opened):
    pool(12)
    picks = [Path(name).stem for name, _ in api.suggest("pool", count=6, report="next.html")]
    page = opened("next.html")
    press(page, "a", "Enter", "b", "Enter")
    with page.expect_download():
        press(page, "Control+s")
    press(page, "Escape", "1")
    for field in "#filter", "#brightness":
        page.focus(field)
        press(page, "2")
    page.click("#edit")
    page.get_by_label("Name of a").fill("x")
    page.get_by_label("Name of b").fill("y")
    page.get_by_role("button", name="Close").click()
    saved = save(page)
    assert [saved[name]["label"] for name in picks[:4]] == ["x", "y", "y", ""]


def test_the_audit_page_keeps_columns_and_splits_and_its_commands_work(opened):
    notes = ["=1+1", "NA", "3.0", "Blur", "blur"] + [""] * 25
    rows = [
        (path, "abc"[n % 3], f"p{n // 2}", notes[n], "test" if n > 23 else "train")
        for n, path in enumerate(pool(30))
    ]
    header = "path", "label", "patient", "note", "split"
    api.audit(table(rows, header), report="audit.html")
    page = opened("audit.html")
    wanted = {Path(path).stem: dict(zip(header[1:], rest, strict=True)) for path, *rest in rows}
    wanted["0"]["note"] = "'=1+1"
    assert save(page) == wanted
    shutil.copy("downloads/labels.csv", "labels.csv")
    _, *words = shlex.split(page.inner_text("pre").splitlines()[0])
    hybridnet(*words)
    assert save(opened("audit.html")) == wanted


def test_pictures_keep_their_size_and_their_brightness_against_each_other():
    images = textures(4)[0].repeat(20, axis=1).repeat(20, axis=2)
    images[0] //= 4
    api.suggest(write_npz("x.npz", images, np.zeros(4, int)), count=4, report="page.html")
    data = re.search('application/json">(.*?)</script>', Path("page.html").read_text())[1]
    pictures = {
        card["row"]: Image.open(io.BytesIO(base64.b64decode(card["pictures"][0].split(",")[1])))
        for card in json.loads(data)["cards"]
    }
    assert pictures[0].size == (320, 320)
    assert np.mean(pictures[0]) < np.mean(pictures[3]) / 3
