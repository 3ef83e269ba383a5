"""A trait of the files that tells the classes apart by itself is named beside the accuracy."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter

import hybridnet_cli as api
from hybridnet_cli.learn.shortcuts import find_shortcuts
from hybridnet_cli.tasks.classes import Classes
from tests.data.support import opened
from tests.support import SAMPLE, hybridnet


def recompressed(image):
    content = io.BytesIO()
    image.save(content, "JPEG", quality=30)
    return Image.open(content)


def with_bar(image):
    pixels = np.array(image)
    pixels[-5:] = 255
    return Image.fromarray(pixels)


# Each way changes an image, and gives its file a suffix and options.
WAYS = {
    "plain": (Image.Image.copy, ".png", {}),
    "smaller": (lambda image: image.resize((40, 40)), ".png", {}),
    "tiff": (Image.Image.copy, ".tif", {}),
    "16 bits": (lambda image: Image.fromarray(np.array(image, "u2") * 257), ".png", {}),
    "fine jpeg": (Image.Image.copy, ".jpg", {"quality": 95}),
    "coarse jpeg": (Image.Image.copy, ".jpg", {"quality": 60}),
    "once a jpeg": (recompressed, ".png", {}),
    "frame": (lambda image: ImageOps.expand(ImageOps.crop(image, 1), 1), ".png", {}),
    "bar": (with_bar, ".jpg", {"quality": 95}),
}


def save(labels, ways):
    """Save images of one grain in `set`, each under its label and in its way."""
    noise = np.random.default_rng(0).normal(0, 100, (len(labels), 64, 64))
    images = (128 + gaussian_filter(noise, (0, 1.5, 1.5))).clip(0, 255).astype("u1")
    for number, (pixels, label, way) in enumerate(zip(images, labels, ways, strict=True)):
        change, suffix, options = WAYS[way]
        Path("set", label).mkdir(parents=True, exist_ok=True)
        change(Image.fromarray(pixels)).save(f"set/{label}/{number}{suffix}", **options)


def shortcuts_in(source):
    images = opened(source)
    shortcuts = find_shortcuts([images], Classes(images.classes))
    return {shortcut["trait"]: shortcut["classes"] for shortcut in shortcuts}


@pytest.mark.parametrize(
    ("usual", "other", "trait"),
    [
        ("plain", "smaller", "size"),
        ("plain", "tiff", "format"),
        ("plain", "16 bits", "format"),
        ("fine jpeg", "coarse jpeg", "compression"),
        ("plain", "once a jpeg", "compression"),
        ("plain", "frame", "border"),
        ("fine jpeg", "bar", "border"),
    ],
)
def test_each_trait_is_named_only_where_it_goes_with_a_class(usual, other, trait):
    labels = np.repeat(list("abcd"), [30, 30, 30, 6])
    save(labels, np.where(labels == "d", other, usual))
    assert shortcuts_in("set") == {trait: ["d"]}

    Path("set").rename("before")
    save(labels, np.random.default_rng(0).choice([usual, other], len(labels)))
    assert shortcuts_in("set") == {}


def test_chance_and_ordinary_images_give_no_shortcut():
    save("aaabbb", ["plain"] * 3 + ["tiff"] * 3)
    assert shortcuts_in("set") == {}
    assert shortcuts_in(SAMPLE / "train") == shortcuts_in(SAMPLE / "test") == {}


def test_a_shortcut_is_reported_wherever_the_accuracy_is():
    save(["good", "bad"] * 12, ["plain", "frame"] * 12)
    words = "The border alone is enough to recognise 'bad', 'good' 100% of the time"
    result = hybridnet("-q", "run", "set", "--net", "pixels", "--report", "r.html")
    assert words in result.stdout
    assert words in result.stderr
    verdict = Path("r.html").read_text().partition('class="verdict"')[2].partition("</p>")[0]
    assert "The model is right" in verdict
    assert "The border alone" in verdict

    printed = hybridnet("run", "set", "--net", "pixels", "--json").stdout
    expected = [{"trait": "border", "classes": ["bad", "good"], "accuracy": 1}]
    assert json.loads(printed)["shortcuts"] == expected
    assert api.evaluate("set", "hybridnet-run/model.h5", groups="none")["shortcuts"] == expected
