"""audit and suggest, and the page that closes their loop."""

import base64
import csv
import io
import json
import re
import shlex
import shutil
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.labelling import findings
from hybridnet_cli.labelling.next_labels import next_to_label
from hybridnet_cli.validation.splits import Folds
from tests.support import hybridnet, write_npz


def textures(count, seed=0):
    """Return images of noise that is smeared down, across or aslant in turn, and their labels."""
    noise = np.random.default_rng(seed).random((count, 16, 16))
    labels = np.arange(count) % 3
    for label, axes in enumerate([1, 2, (1, 2)]):
        members = noise[labels == label]
        noise[labels == label] = sum(np.roll(members, n, axes) for n in range(5)) / 5
    return np.uint8(255 * noise), labels


def pool(count):
    """Write textures to a folder, and return their paths."""
    Path("pool").mkdir()
    for number, image in enumerate(textures(count)[0]):
        Image.fromarray(image).save(f"pool/{number}.png")
    return [f"pool/{number}.png" for number in range(count)]


def true_label(path):
    """Return the class of one of `pool`'s images."""
    return "abc"[int(Path(path).stem) % 3]


def page_data(name):
    """Return what a labelling page gives to its script."""
    html = Path(name).read_text("utf-8")
    return json.loads(re.search('application/json">(.*?)</script>', html)[1])


def table(rows, header=("path", "label")):
    with open("labels.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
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
    chosen, _ = next_to_label(points[:0], np.empty(0, int), points, 4)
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


def test_the_advised_commands_run_when_a_column_of_the_users_could_pass_for_the_labels():
    paths = pool(18)
    rows = [(path, true_label(path), "xy"[number % 2]) for number, path in enumerate(paths)]
    source = table(rows, ("path", "verdict", "class"))
    hybridnet("audit", source, "--label-column", "verdict", "--report", "audit.html")

    # The saved table takes the place of the user's.
    header, *saved_rows = page_data("audit.html")["table"]
    assert {"label", "class"} <= set(header)
    table(saved_rows, header)

    blocks = re.findall("<pre>(.*?)</pre>", Path("audit.html").read_text("utf-8"))
    commands = [shlex.split(unescape(block))[1:] for block in blocks]
    assert [command[0] for command in commands] == ["audit", "run"]
    for command in commands:
        hybridnet(*command, env={"HYBRIDNET_EFFORT": "1"})
    assert api.info("hybridnet-run/model.h5")["classes"] == ["a", "b", "c"]


def test_no_label_or_group_is_lost_on_the_way_to_the_page():
    def saved(*images, **flags):
        api.suggest(images, count=1, report="page.html", **flags)
        return {Path(path).stem: rest for path, *rest in page_data("page.html")["table"][1:]}

    paths = pool(12)
    shutil.make_archive("wrapped", "zip", ".", "pool")
    assert saved("wrapped.zip")["7"] == [""]
    rows = [(paths[0], "'1.0", "p"), (paths[1], "'NA", "q")]
    rows += [(path, "", "r") for path in paths[2:]]
    assert saved(table(rows, ("path", "label", "group")))["1"] == ["NA", "q"]
    cells = saved(paths[5], unlabelled="labels.csv", group_pattern=r"(\d).png")
    assert cells["0"] == ["1.0", "p", "0"]
    assert cells["11"] == ["", "r", "1"]
    with pytest.raises(HybridNetError, match="would lose labels"):
        saved("labels.csv", limit=5)


def test_run_mentions_audit_only_if_labels_look_wrong():
    images, labels = textures(90)
    for changed in 0, 8:
        labels[:changed] = (labels[:changed] + 1) % 3
        scores = api.run(
            write_npz("x.npz", images, labels), net="covariance", effort=0, groups="none"
        )
        assert any("hybridnet audit" in advice for advice in scores["advice"]) == bool(changed)


@pytest.fixture
def opened(chromium):
    """A function that opens pages as tabs of one browser, in which no script may fail."""
    errors = []

    def open_tab(name):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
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


def test_discarded_changes_stay_discarded(opened):
    pool(12)
    api.suggest("pool", count=6, report="next.html")
    page = opened("next.html")
    page.fill("#name", "cat")
    page.press("#name", "Enter")
    page.get_by_role("button", name="1 cat").click()
    assert "cat" in {row["label"] for row in save(page).values()}

    page.click("#edit")
    page.click("#reset")
    page.reload()
    assert {row["label"] for row in save(page).values()} == {""}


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
    page = opened("next.html")
    press(page, "Enter")
    assert not page.locator("b").count()
    assert page.locator("#classes button").all_inner_texts()[1:3] == ["2 =1+1", "3 1.0"]
    save(page)

    api.run("downloads/labels.csv", effort=0, holdout=0)
    store = api.FeatureStore("hybridnet-run/train.h5")
    wanted = {Path(pick.id).name: label for pick, label in zip(first, classes * 2, strict=True)}
    wanted[Path(second[0].id).name] = second[0].guess
    names = [Path(image_id).name for image_id in store.ids]
    assert dict(zip(names, store.labels, strict=True)) == wanted


def test_work_on_the_page_survives_and_can_be_corrected(opened):
    rows = [(path, true_label(path) if n < 6 else "") for n, path in enumerate(pool(30))]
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
    assert [saved[name]["label"] for name in [*"0123", *picks[:2]]] == list("ccczcc")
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
    pictures = {}
    for card in page_data("page.html")["cards"]:
        _, content = card["pictures"][0].split(",")
        pictures[card["row"]] = Image.open(io.BytesIO(base64.b64decode(content)))
    assert pictures[0].size == (320, 320)
    assert np.mean(pictures[0]) < np.mean(pictures[3]) / 3
