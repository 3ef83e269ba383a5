"""How long the labelling app makes a person wait, and whether its figure holds on new images."""

import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import psutil
from PIL import Image

from benchmarks.few_labels import REAL
from benchmarks.harness import DOCS, Bench, Result, hybridnet, load, main, table
from hybridnet_cli.data.naming import is_image
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.request import Request
from hybridnet_cli.labelling import edits
from hybridnet_cli.labelling.learner import Learner
from hybridnet_cli.labelling.project import Project
from hybridnet_cli.labelling.quick_model import QuickModel
from hybridnet_cli.labelling.session import Session
from hybridnet_cli.labelling.status import Status
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.settings.network import FeatureOptions
from hybridnet_cli.settings.sources import GroupSettings, SourceSettings

COLOUR_SETS = "seedlings", "rsscn7_aerial", "crc_histology", "kth_tips"
TIMED_LABELS = 120
SECONDS_BETWEEN_LABELS = 0.3  # That is a quick person.
SEEDS = 2
PAGES = 5  # of 8 useful and 4 random images, before the figure is read

# The milliseconds from a key press until the page has been drawn again.
TIME_KEYS = """window.keyTimes = [];
addEventListener("keydown", event => requestAnimationFrame(() =>
  setTimeout(() => keyTimes.push(performance.now() - event.timeStamp))))"""
OUTLINED = ".card[aria-selected=true]"
PICTURES_ARE_SHOWN = """() => {
  const pictures = [...document.querySelectorAll(".card img")];
  return pictures.length && pictures.every(picture => picture.naturalWidth);
}"""


def members_of(bench: Bench, name: str) -> Iterator[tuple[str, bytes]]:
    """Yield the path and the content of each image of a real set."""
    with ZipFile(bench.data / f"real/{name}.zip") as archive:
        for member in filter(is_image, archive.namelist()):
            yield member, archive.read(member)


def new_folder(path: Path) -> Path:
    """Make an empty folder."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    return path


# Waiting.


def small_folder(bench: Bench) -> tuple[Path, dict[str, int]]:
    """Write 1,000 colour images of 128×128, whose class is the set that they come from."""
    folder = new_folder(bench.work / "small")
    images = [
        (label, Path(member).suffix, content)
        for label, name in enumerate(COLOUR_SETS)
        for member, content in members_of(bench, name)
    ]
    truth = {}
    for number, index in enumerate(np.random.default_rng(0).permutation(len(images))[:1000]):
        label, suffix, content = images[index]
        (folder / f"{number}{suffix}").write_bytes(content)
        truth[f"{number}{suffix}"] = label
    return folder, truth


def large_folder(bench: Bench) -> tuple[Path, dict[str, int]]:
    """Write CIFAR-10's training images as files. Its classes are merged into four."""
    folder = new_folder(bench.work / "large")
    images, labels = load(*bench.cifar[:-2])
    for number, image in enumerate(images):
        pixels = np.rint(255 * image).astype("u1").transpose(1, 2, 0)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return folder, {f"{number}.png": label % 4 for number, label in enumerate(labels.tolist())}


@contextmanager
def browser_page() -> Iterator[Any]:
    """Open a page of the Chromium on the PATH, on a small laptop's screen."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 650})
        page.set_default_timeout(600_000)
        yield page


@contextmanager
def opened_app(page: Any, folder: Path) -> Iterator[psutil.Process]:
    """Start the app, and wait until the page shows its first pictures."""
    command = [*map(str, hybridnet("label", folder, "--no-browser"))]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(process.stdout.readline())
            page.wait_for_function(PICTURES_ARE_SHOWN)
            yield process
        finally:
            process.terminate()


def name_classes(page: Any, names: Sequence[str]) -> None:
    """Add these classes, and go to the pictures."""
    for name in names:
        page.keyboard.type(f"{name}\n")
    page.wait_for_function("count => state.classes.length === count", arg=len(names))
    page.keyboard.press("Enter")


def time_app(folder: Path, truth: dict[str, int]) -> Result:
    """Label images in the real app, from the moment that its command is typed."""
    with browser_page() as page:
        start = time.perf_counter()
        with opened_app(page, folder) as process:
            result = {"pictures": time.perf_counter() - start}
            result |= label_images(page, truth, start)
            page.wait_for_function("() => state.embedded_count === null")
            return result | {"gib": process.memory_info().rss / 2**30}


def label_images(page: Any, truth: dict[str, int], start: float) -> Result:
    """Name four classes and label images. After every tenth, wait for the new guesses."""
    name_classes(page, "abcd")
    page.evaluate(TIME_KEYS)

    first_guesses = None
    waits = []
    for number in range(1, TIMED_LABELS + 1):
        path = page.get_attribute(OUTLINED, "title")
        page.keyboard.press(str(truth[path] + 1))
        pressed = time.perf_counter()
        if number % 10 == 0 and first_guesses:
            page.wait_for_function("() => !connection.pending.length && !state.is_guessing")
            waits.append(time.perf_counter() - pressed)
        page.wait_for_timeout(1000 * SECONDS_BETWEEN_LABELS)
        if not first_guesses and page.inner_text("#guess-count"):
            first_guesses = time.perf_counter() - start
    keys = page.evaluate("keyTimes")
    return {"first_guesses": first_guesses, "guesses": waits, "keys": keys}


def waiting(bench: Bench) -> str:
    """Time the app with a small folder and with a large one."""
    results = [
        bench.remembered(["label app", write.__name__], lambda write=write: time_app(*write(bench)))
        for write in (small_folder, large_folder)
    ]

    def typical_and_worst(values: list[float], unit: str, decimals: int) -> str:
        return f"{np.median(values):.{decimals}f} {unit}; at most {max(values):.{decimals}f}"

    cells_by_title = {
        "from the command to the first pictures": lambda one: f"{one['pictures']:.1f} s",
        "from the command to the first guesses": lambda one: f"{one['first_guesses']:.1f} s",
        "from a key to the next image": lambda one: typical_and_worst(one["keys"], "ms", 0),
        "from a label to new guesses": lambda one: typical_and_worst(one["guesses"], "s", 1),
        "memory, once every image has a guess": lambda one: f"{one['gib']:.2f} GiB",
    }
    rows = [[title, *map(cell, results)] for title, cell in cells_by_title.items()]
    return table(["", "1,000 images of 128×128", "50,000 of 32×32"], rows)


# The figure.


def simulate(bench: Bench, name: str, seed: int) -> Result:
    """Label what the app offers. Return its figure, and its accuracy on images from elsewhere."""
    folder = new_folder(bench.work / "simulated/photos")
    elsewhere = new_folder(bench.work / "simulated/elsewhere")
    images = list(members_of(bench, name))
    truth = {}
    for number, index in enumerate(np.random.default_rng(seed).permutation(len(images))):
        member, content = images[index]
        path = (folder if number % 4 else elsewhere) / f"{number}{Path(member).suffix}"
        path.write_bytes(content)
        truth[path.name] = Path(member).parent.name

    project = Project(folder, folder / "labels.csv", Request(SourceSettings()), seed)
    learner = Learner(FeatureOptions(), GroupSettings(), Context(seed))
    session = Session(project, learner)
    for class_name in set(truth.values()):
        project.change("", partial(edits.add_class, typed_name=class_name))
    while learner.embed_some(*project.current, project.unreadable):
        pass
    for _ in range(PAGES):
        session.guesses = learner.guess(*project.current)
        offered = Status(session).summary
        paths = [card["path"] for card in offered["useful"][:8] + offered["random"][:4]]
        labels = {path: truth[path] for path in paths}
        project.change("", partial(edits.give_labels, new_labels=labels, checksum_of=str))

    accuracy = learner.assess(*project.current).accuracy
    assert accuracy and learner.embeddings
    embedder = learner.embeddings.embedder
    listing, labels = project.current
    paths = [path for path in listing.paths if labels.records[path].truth]
    trained = listing.select(paths).with_labels([truth[path] for path in paths])
    model = QuickModel(embedder.embed(trained), trained, seed)
    new_images = open_images(elsewhere)
    guesses = np.array(model.classes)[model.scores(embedder.embed(new_images)).argmax(axis=1)]
    actual = float(np.mean(guesses == [truth[Path(path).name] for path in new_images.ids()]))
    return {"shown": accuracy.share, "actual": actual, "low": accuracy.low, "high": accuracy.high}


def app_figure(bench: Bench) -> str:
    """Compare the figure that the app shows with the accuracy on a quarter that it never saw."""
    with limit_threads(None):
        results = [
            bench.remembered(["app figure", name, seed], partial(simulate, bench, name, seed))
            for name in REAL.split()
            for seed in range(SEEDS)
        ]
    shown, actual, low, high = (
        np.array([result[key] for result in results]) for key in ("shown", "actual", "low", "high")
    )
    header = "accuracy shown", "true accuracy", "typical gap", "truth below", "truth above"
    row = [
        f"{shown.mean():.1%}",
        f"{actual.mean():.1%}",
        f"{100 * np.median(abs(shown - actual)):.1f} points",
        f"{np.count_nonzero(actual < low)} of {len(results)}",
        f"{np.count_nonzero(actual > high)} of {len(results)}",
    ]
    return table(header, [row])


def screenshot(bench: Bench) -> str:
    """Take the manual's picture of the app, with some classes of the sample data."""
    folder = new_folder(bench.work / "photos")
    classes = ["bag", "coat", "dress", "sandal", "sneaker"]
    truth = {}
    for label, name in enumerate(classes):
        for path in DOCS.parent.glob(f"sample_data/*/{name}/*.png"):
            copy = shutil.copy(path, folder / f"{path.parts[-3]}-{path.name}")
            truth[Path(copy).name] = label

    with browser_page() as page, opened_app(page, folder):
        name_classes(page, classes)
        for _ in range(51):
            page.keyboard.press(str(truth[page.get_attribute(OUTLINED, "title")] + 1))
            page.wait_for_function("() => !connection.pending.length && !state.is_busy")
        page.wait_for_function(PICTURES_ARE_SHOWN)
        page.screenshot(path=bench.figures / "label.png")
    return "wrote label.png\n"


if __name__ == "__main__":
    main("results.md", [waiting, app_figure, screenshot])
