"""`hybridnet label`, as a real process with a real browser."""

import signal
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import hybridnet_cli as api
from tests.labelling.support import numbered, saved_rows, write_images
from tests.support import hybridnet, needs_posix, start, wait_until

NAMES = {"a": "<img src=x onerror=alert(1)>", "b": "band neutrophil", "c": "=1+1"}
CURRENT = ".card[aria-selected=true]"
expect.set_options(timeout=60_000)


@contextmanager
def labelling(*flags, **options):
    """Start the app on `photos`, and yield its process and its address."""
    with start("label", "photos", *flags, stdout=subprocess.PIPE, **options) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            yield process, address
        finally:
            process.kill()


@pytest.fixture
def open_tab(chromium):
    """A function that opens an address on a small laptop's screen. No script may fail."""
    errors = []

    def open_address(address):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(address)
        page.wait_for_selector("#instruction b", state="attached")
        return page

    with chromium.new_context(viewport={"width": 1280, "height": 600}) as context:
        yield open_address
    assert not errors


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def settle(page):
    """Wait until every change is saved, and the model has learned from it."""
    expect(page.locator("#saved")).not_to_have_text("Saving…")
    expect(page.locator("#busy")).to_be_hidden()


def saved_labels(page):
    expect(page.locator("#saved")).not_to_have_text("Saving…")
    return {path: row["label"] for path, row in saved_rows().items() if row["label"]}


def current(page):
    return page.get_attribute(CURRENT, "title")


def test_from_a_folder_to_a_model_and_sorted_folders_by_keyboard_alone(open_tab):
    truth = write_images([*numbered(89), '<b>"x".png'])
    Path("photos/broken.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    with labelling("--no-browser") as (process, address):
        page = open_tab(address)
        for name in NAMES.values():
            page.keyboard.type(name)
            press(page, "Enter")
        expect(page.locator("#classes bdi")).to_have_text(list(NAMES.values()))

        slip = None
        for step in range(36):
            path = current(page)
            key = "abc".index(truth[path]) + 1 if path in truth else 0
            if step >= 20 and not slip and key == 2:
                slip = path
                key = 3
            press(page, str(key))
            if step % 12 == 10:
                settle(page)
        settle(page)
        assert page.locator(".chip.guess").count() == 8
        assert page.get_by_text("test image").count() == 4
        assert "on new images" in page.inner_text("#model")
        assert page.evaluate("document.documentElement.scrollHeight") == 600

        page.press("[data-view=doubts]", "Enter")
        expect(page.locator(".card")).to_have_count(1)
        assert current(page) == slip
        page.keyboard.type("neutro")
        press(page, "Enter")
        settle(page)
        assert saved_rows()[slip]["reviewed"] == "yes"

        page.press("[data-view=guesses]", "Enter")
        expect(page.locator("#accept-page")).to_be_enabled()
        accepted = page.locator(".card").evaluate_all("cards => cards.map(card => card.title)")
        page.press("#accept-page", "Enter")
        settle(page)
        rows = saved_rows()
        assert {path for path in rows if rows[path]["labelled_by"] == "model"} == set(accepted)

        page.press("#sort", "Enter")
        expect(page.locator("#job-heading")).to_have_text("The images are sorted")
        with page.expect_popup() as popup:
            page.press("#report", "Enter")
        assert "The model is right for 100.0%" in popup.value.inner_text(".verdict")
        assert not page.locator("img[src=x]").count()

        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert "Traceback" not in process.stderr.read()

    folders = {"a": "_img src=x onerror=alert(1)_", "b": "band neutrophil", "c": "=1+1"}
    copies = {path.name: path.parent.name for path in Path("photos-sorted").glob("*/*")}
    assert copies == {name: folders[truth[name]] for name in truth} | {"broken.png": "_no_label"}
    assert set(api.info("hybridnet-run/model.h5")["classes"]) == set(NAMES.values())


def test_a_slip_a_reload_a_second_tab_and_a_kill_lose_and_invent_nothing(open_tab):
    write_images(["cat/0.png", "dog/1.png", *numbered(30, "unsorted/")])
    start_labels = {"cat/0.png": "cat", "dog/1.png": "dog"}
    with labelling("--no-browser") as (process, address):
        page = open_tab(address)
        page.get_by_role("button", name="They are not classes").click()
        expect(page.locator("#progress")).to_contain_text("0 labelled")
        page.click("#undo")
        expect(page.locator("#progress")).to_contain_text("2 labelled")
        page.reload()
        page.wait_for_selector(CURRENT)
        paths = page.locator(".card").evaluate_all("cards => cards.map(card => card.title)")
        page.dblclick("#classes .give >> nth=0")
        page.fill("#new-name", "CAT")
        press(page, "Enter")
        expect(page.locator("#add-error")).to_have_text("There is already a class 'cat'.")
        press(page, "Escape")
        page.keyboard.type("grade 2")  # This was meant for the field.
        press(page, "Enter", "Escape")
        assert saved_labels(page) == start_labels | {paths[0]: "cat"}

        page.click(".card >> nth=1")
        page.click(".card >> nth=10", modifiers=["Shift"])
        press(page, "2", "Space")
        assert page.inner_text("#zoom-name") == paths[11]
        press(page, "1", "Escape")  # The page is complete, so another one comes.
        assert current(page) not in paths
        press(page, "Control+z")
        expect(page.locator(CURRENT)).to_have_attribute("title", paths[11])
        press(page, "2")
        page.reload()
        wanted = start_labels | {paths[0]: "cat"} | dict.fromkeys(paths[1:], "dog")
        expect(page.locator("#progress")).to_contain_text("14 labelled")

        other = open_tab(address)
        other.get_by_label("Edit dog").click()
        other.get_by_role("button", name="Remove it and its 12 labels").click()
        expect(page.locator("#classes bdi")).to_have_text(["cat"])
        other.reload()
        other.click("#undo")
        expect(page.locator("#classes bdi")).to_have_text(["cat", "dog"])
        assert saved_labels(page) == wanted
        other.get_by_label("Edit dog").click()
        other.fill("#other-name", "cat")
        other.get_by_role("button", name="Merge").click()
        expect(page.locator("#classes .count")).to_have_text(["14"])

        write_images(["new.png"], seed=1)
        Path("photos", paths[0]).write_bytes(Path("photos/new.png").read_bytes())
        expect(page.locator("#progress")).to_contain_text("33 images")
        page.click("[data-view=doubts]")
        expect(page.locator(".remark")).to_have_text(["its file has changed"])

        process.kill()
        expect(page.locator("#stopped")).to_be_visible()
    assert saved_labels(page) == dict.fromkeys(wanted, "cat")
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0


@needs_posix
def test_it_opens_the_browser_and_answers_only_its_own_page(tmp_path, monkeypatch):
    write_images(numbered(3))
    write_images(["secret.png"], ".")
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\necho "$1" > opening && mv opening opened\n')
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(browser))

    with labelling() as (process, address):
        url = urlsplit(address)

        def status(target, body=None, **headers):
            with closing(HTTPConnection(url.hostname, url.port, timeout=60)) as connection:
                connection.request("POST" if body else "GET", target, body, headers)
                return connection.getresponse().status

        wait_until(Path("opened").exists, process)
        assert Path("opened").read_text().strip() == address
        assert url.hostname == "127.0.0.1"
        assert status(f"/picture?path=0.png&{url.query}") == 200
        for path in "../secret.png", tmp_path / "secret.png", "labels.csv":
            assert status(f"/picture?path={path}&{url.query}") == 404
        for target in "/", "/?token=%C3%A9", "/picture?path=0.png", "/report":
            assert status(target) == 403
        assert status(f"/?{url.query}", Host="example.org") == 403

        sync = f"/sync?{url.query}"
        add = '{"changes": [{"do": "add", "name": "x"}]}'
        assert status(sync, add, Origin="http://127.0.0.1:1") == 403
        for body in "[", "[]", '{"changes": [{"do": "label", "labels": 3}]}':
            assert status(sync, body) == 400
        assert not Path("photos/labels.csv").exists()
        assert status(sync, add, Origin=f"http://{url.netloc}") == 200


def test_what_cannot_be_labelled_is_refused_at_once():
    write_images(numbered(3))
    Path("empty").mkdir()
    assert "this is not a folder" in hybridnet("label", "photos/0.png", status=1).stderr
    assert "no images in it" in hybridnet("label", "empty", status=1).stderr
    assert "must end in .csv" in hybridnet("label", "photos", "--labels=x.xlsx", status=2).stderr
    assert "cannot be written" in hybridnet("label", "photos", "--labels=no/x.csv", status=1).stderr
