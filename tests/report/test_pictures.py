"""Plots and reports."""

import json
import shlex
from collections import defaultdict
from html.parser import HTMLParser
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli.settings.commands import as_flags, gather
from hybridnet_cli.store.models import load_extractor
from tests.support import SMALL, flags, hybridnet, needs_posix, stripes, write_npz

NAMES = np.array(["<script>alert(1)</script>", r"$\frac$", "_a&b\tc"])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A model, and test images of which the first two have a wrong label."""
    home = tmp_path_factory.mktemp("pictures")
    images, labels = stripes()
    train = write_npz(home / "train.npz", images, NAMES[labels])
    images, labels = stripes(3, seed=1)
    test = write_npz(home / "test.npz", images, NAMES[[1, 2, *labels[2:]]])
    api.run(train, test, **SMALL, atoms=4, head="attn", epochs=9, workdir=home)
    api.train_encoder(train, home / "encoder.h5", layers="8,3", epochs=3)
    made = {name: home / f"{name}.h5" for name in ("filters", "encoder", "model", "preds")}
    return SimpleNamespace(**made, train=train, test=test, test_store=home / "test.h5")


@pytest.mark.parametrize(
    ("kind", "file", "images", "title", "panels"),
    [
        ("filters", "model", None, "pca, layer 2", 5),
        ("filters", "encoder", None, "layer 1", 1),
        ("responses", "filters", "test", "tensor", 4),
        ("confusion", "preds", None, "Confusion", 1),
        ("confusion", "model", "test_store", "Confusion", 1),
        ("mistakes", "preds", "test", "The 2 most confident of 2 mistakes", 2),
        ("reliability", "preds", None, "calibration error", 1),
        ("attention", "model", "test", "Attention over the image", 24),
        ("tsne", "test_store", None, "t-SNE of the features", 1),
        ("tsne", "model", "test", "t-SNE of the head's last hidden layer", 1),
        ("curves", "encoder", None, "Training the encoder", 1),
        ("mapping", "encoder", "test", "Input and output", 9),
        ("roc", "test_store", None, "equal error rate", 1),
    ],
)
def test_every_kind_is_drawn(files, kind, file, images, title, panels):
    inputs = getattr(files, images) if images else None
    figure = api.plot(kind, getattr(files, file), images=inputs)
    titles = [figure.get_suptitle()]
    titles += [axes.get_title(place) for axes in figure.axes for place in ("left", "center")]
    assert any(title in text for text in titles)
    drawn = [axes for axes in figure.axes if axes.has_data() and axes.get_label() != "<colorbar>"]
    assert len(drawn) == panels
    assert Image.open(BytesIO(figure._repr_png_())).format == "PNG"


def test_a_legend_shows_a_class_whose_name_starts_with_an_underscore(files):
    [legend] = api.plot("tsne", files.test_store).legends
    names = [text.get_text() for text in legend.get_texts()]
    assert len(names) == len(NAMES)
    assert any(name.startswith("_a&b") for name in names)


def test_the_command_writes_svg_and_pdf(files):
    for name, start in ("x.svg", b"<?xml"), ("x.pdf", b"%PDF"):
        hybridnet("plot", "confusion", files.preds, "--out", name)
        assert Path(name).read_bytes().startswith(start)


def test_figures_show_the_right_data(files):
    def axes_of(kind):
        return api.plot(kind, files.model, images=files.test).axes

    titles = sorted(axes.get_title() for axes in axes_of("mistakes"))
    assert [title.split("\n")[0] for title in titles] == ["test.npz:0", "test.npz:1"]
    [line] = axes_of("curves")[0].lines
    assert list(line.get_ydata()) == api.info(files.model)["head"]["losses"]
    counts = [int(text.get_text()) for text in axes_of("confusion")[0].texts]
    confusion = np.array(api.evaluate(files.preds)["confusion"])
    assert counts == confusion[confusion > 0].tolist()
    corner = load_extractor(files.model).blend.families[0].coverage()[2]
    np.testing.assert_allclose(corner[:6, 6:], 1 / 36)


@pytest.mark.parametrize(
    ("kind", "file", "message"),
    [
        ("attention", "filters", "a model from train-attn"),
        ("curves", "filters", "trained in epochs"),
        ("mistakes", "preds", "images too"),
        ("confusion", "model", "predictions; give a file of them, or a model and then images"),
        ("filters", "preds", "not predictions"),
    ],
)
def test_a_figure_says_what_it_needs(files, kind, file, message):
    with pytest.raises(api.HybridNetError, match=f"{file}.h5: .*{message}"):
        api.plot(kind, getattr(files, file), "x.png")
    assert not Path("x.png").exists()


class ParsedPage(HTMLParser):
    """The elements and the texts of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.elements = defaultdict(list)  # by tag, the attributes of each element
        self.texts = []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements[tag].append(dict(attributes))

    def handle_data(self, text):
        if text.strip():
            self.texts.append(text)


@needs_posix
def test_a_report_is_self_contained_keeps_names_as_text_and_repeats_the_run(files):
    command = "run", files.train, "--test", files.test, *flags(SMALL), "--head=attn", "--json"
    scores = json.loads(hybridnet(*command, "--report", "r.html").stdout)
    page = ParsedPage("r.html")

    images = page.elements["img"]
    assert all(image["src"].startswith("data:image") for image in images)
    figures = {image["alt"] for image in images if image["alt"]}
    assert figures == {"reliability", "attention", "tsne", "curves", "filters", "responses"}
    thumbnails = [image for image in images if not image["alt"]]
    assert len(thumbnails) == round(9 * scores["error"]) > 0
    assert page.elements["script"] == [{}]  # That is our own.
    assert not page.elements["link"]
    assert {*NAMES, f"{scores['error']:.2%}"} <= set(page.texts)

    again = hybridnet(*shlex.split(page.texts[-1])[1:], "--json")
    assert json.loads(again.stdout) == scores
    assert "wrote" not in again.stderr


def test_a_report_replaces_only_itself(files):
    for _ in range(2):
        api.evaluate(files.preds, report="r.html")
    assert [image["alt"] for image in ParsedPage("r.html").elements["img"]] == ["reliability"]
    with pytest.raises(api.HybridNetError, match=r"r\.html: it exists"):
        api.evaluate(files.test_store, verification=True, report="r.html")
    api.evaluate(files.test_store, verification=True, report="r.html", force=True)
    assert "equal error rate" in ParsedPage("r.html").texts


def test_settings_come_back_from_their_flags():
    keywords = dict(preset="cifar10", patch="7x5,3", shape="2x3x4", scale="1/255", augment="none")
    settings = gather("run", keywords | dict(memory="2G", branch=["block=4", "patch=3"]))
    pairs = [word[2:].replace("-", "_").partition("=") for word in as_flags("run", settings)]
    again = {name: value for name, _, value in pairs if value}
    again["branch"] = [value for name, _, value in pairs if name == "branch"]
    assert ("no_gray", "", "") in pairs
    assert gather("run", again | {"gray": False}) == settings


def test_a_figure_of_training_images_is_refused_unless_asked_for(made):
    command = "plot", "mistakes", made.model, made.folder, "--out", "m.png"
    assert "nothing is left to score" in hybridnet(*command, status=1).stderr
    assert "24 of its 24 images were trained on" in hybridnet(*command, "--groups=none").stderr
