"""The report, as its reader meets it."""

import re
import shlex
from base64 import b64decode
from datetime import date
from html import unescape
from pathlib import Path

import numpy as np

import hybridnet_cli as api
from hybridnet_cli.tasks.class_metrics import missed_classes
from hybridnet_cli.tasks.wording import list_missed
from tests.images import write_plates
from tests.support import SMALL, flags, hybridnet, stripes, write_folder, write_npz

NAMES = np.array(["划痕", '"><img src=x onerror=alert(1)>', "خدش"])
QUICK = dict(net="covariance", effort=0, groups="none")


def mislabelled():
    """Return images and labels. Two images of each class have the next class's label."""
    images, labels = stripes(20, (24, 24))
    labels[::10] = (labels[::10] + 1) % 3
    return images, labels


def test_a_reader_finds_a_mistake_by_keyboard_on_a_phone(chromium):
    images, labels = mislabelled()
    folder = write_folder(Path("long" * 20), images, NAMES[labels])
    scores = api.run(folder, **QUICK, epochs=3, report="r.html")
    with chromium.new_context(viewport={"width": 390, "height": 800}) as context:
        page = context.new_page()
        page.goto(Path("r.html").absolute().as_uri())
        assert "right for 90.0% of 60 images" in page.inner_text("h1 ~ p")
        assert scores["notes"]
        assert page.locator(".warnings li").all_inner_texts() == scores["notes"]
        assert page.locator(".matrix th").all_inner_texts()[1:] == ["1", "2", "3"]
        rows = [f"{number}. {name}" for number, name in enumerate(scores["classes"], 1)]
        assert page.locator(".matrix td:first-child").all_inner_texts() == rows
        assert page.locator(".numbers").first.bounding_box()["width"] <= 390 - 32
        listed = page.locator("#mistakes li:visible")
        assert listed.count() == 6
        page.focus("[name=words]")
        page.keyboard.type("010.PNG")
        assert listed.locator("bdi").all_inner_texts() == [
            *NAMES[[1, 0]],
            str(folder / NAMES[1] / "010.png"),
        ]
        for key in "ControlOrMeta+a", "Delete", "Tab", "ArrowDown":
            page.keyboard.press(key)
        assert listed.locator("b:first-of-type").all_inner_texts() == [NAMES[1]] * 2
        for key in "Tab", "ArrowDown":
            page.keyboard.press(key)
        assert page.inner_text("output") == "Matching: 0 of the 6 listed."
        page.goto("about:blank")
        page.go_back()
        assert listed.count() == 6 or page.input_value("[name=truth]")
        page.pdf()
        assert not page.locator("details[open]").count()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    svg = re.search('alt="tsne".*?base64,(.*?)"', Path("r.html").read_text("utf-8"))[1]
    assert f">{NAMES[0]}</text>" in b64decode(svg).decode()


def test_long_names_and_a_poor_result_can_be_read_on_a_phone_and_on_paper(chromium):
    names = np.array(
        [f"it's a \\ very\u200c long name for the class number {n}" for n in range(12)]
    )
    images, _ = stripes(20)
    labels = np.random.default_rng(0).permutation(60) % 12
    api.run(write_npz("parts.npz", images, names[labels]), **QUICK, report="r.html")

    with chromium.new_page(viewport={"width": 390, "height": 800}) as page:
        page.goto(Path("r.html").absolute().as_uri())
        assert page.title() == f"hybridnet run: parts.npz, {date.today()}"
        assert "no better than guessing" in page.inner_text("h1 + [role=alert]")
        assert "The hardest class is 'it's a \\ very\u200c long" in page.inner_text("body")
        flags = page.locator(".flag:visible").all()
        assert flags
        assert all(flag.evaluate("flag => flag.getClientRects().length") == 1 for flag in flags)

        for media, width in ("screen", 390), ("print", 680):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            cells = page.locator(".matrix td[style]")
            assert cells.count() == 144
            rights = cells.evaluate_all("all => all.map(td => td.getBoundingClientRect().right)")
            assert max(rights) <= width
            assert page.evaluate("document.documentElement.scrollWidth") == width
        assert cells.first.evaluate("td => parseFloat(getComputedStyle(td).fontSize)") > 12


def test_the_advice_names_the_worst_class_first():
    recalls = [0.4, 0.3, 0.2, 0.1, 0.0]
    rows = [{"label": str(n), "count": 10, "recall": recall} for n, recall in enumerate(recalls)]
    assert list_missed(missed_classes({"per_class": rows})).startswith("'4' (0% found), '3'")


def test_every_fault_gets_a_heat_map_and_no_passing_part_gets_a_ring():
    write_plates("train", 0, good=12)
    write_plates("test", 1, good=3, pit=8)
    scores = api.run("train", "test", report="r.html")
    assert scores["pass_fail"]["recall"] == 1

    sections = Path("r.html").read_text("utf-8").split("<h3>")[1:]
    lists = {text.partition("<")[0]: text.partition("</ul>")[0] for text in sections}
    assert lists["Faults that were found"].count('class="ring"') == 8
    assert "<li>" in lists["Some good parts that passed"]
    assert 'class="ring"' not in lists["Some good parts that passed"]


def test_commands_can_be_pasted_and_numeric_classes_head_their_columns():
    images, labels = mislabelled()
    np.save("my images.npy", images)
    np.save("y.npy", labels)
    printed = hybridnet("run", "my images.npy", "--labels=y.npy", *flags(QUICK), "--report=r.html")
    assert re.search(r"as 0 +1 +2\n0 ", printed.stdout)
    html = Path("r.html").read_text("utf-8")
    commands = [unescape(block) for block in re.findall("<pre>(.*?)</pre>", html)]
    assert [command.split()[1] for command in commands] == ["audit", "classify", "run"]
    assert f"\n  {commands[0]}\n" in printed.stdout
    for command in commands[:2]:
        assert "my images.npy:10\t" in hybridnet(*shlex.split(command)[1:]).stdout


def test_a_long_list_is_cut_but_keeps_a_rare_class():
    api.run(write_npz("x.npz", *stripes()), **SMALL, holdout=0, report="none.html")
    assert "it is not known how good" in Path("none.html").read_text("utf-8")

    images, _ = stripes(210, seed=1)
    wrong_labels = [1] * 210 + [2]
    write_npz("y.npz", images[:211], wrong_labels)
    api.classify("y.npz", "hybridnet-run/model.h5", out="p.h5")
    api.evaluate("p.h5", report="r.html")
    html = Path("r.html").read_text("utf-8")
    assert "mistakes: 211. Listed here: 200" in html
    assert html.count("y.npz:") == 200
    assert "y.npz:210<" in html
    assert "not clearly better than the baseline" in html
