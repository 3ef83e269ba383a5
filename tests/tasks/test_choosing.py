"""Images without classes are good parts only where the user or their name says so."""

from pathlib import Path

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.settings.tasks import TaskSettings
from hybridnet_cli.tasks.choosing import choose_task
from tests.data.support import opened
from tests.support import hybridnet, stripes, write_folder

IMAGES = stripes(8, (32, 32), classes=1)[0]


def good_class_of(path, **settings):
    source, _, label = path.partition("/")
    write_folder(Path(source), IMAGES, [label] * 8)
    task, images = choose_task(opened(source), None, TaskSettings(**settings))
    assert images.classes == [task.normal]
    return task.normal


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("OK", "OK"),
        ("good_parts", "good"),
        ("NormalCells/2026-01-05", "good"),
        ("parts/pass", "pass"),
        ("parts/good parts", "good parts"),
    ],
)
def test_names_that_say_so(path, name):
    assert good_class_of(path) == name


@pytest.mark.parametrize(
    "path",
    ["photos", "books", "abnormal", "not_ok", "good_and_bad", "parts/cracked", "good_line/defects"],
)
def test_other_names_need_the_flag(path):
    with pytest.raises(HybridNetError, match=r"hybridnet label.*--labels.*--normal good"):
        good_class_of(path)
    assert good_class_of(path, normal="fine") == "fine"


def test_the_command_stops_and_python_fits_as_documented():
    write_folder(Path("photos"), IMAGES, [""] * 8)
    assert "photos: its images have no labels" in hybridnet("run", "photos", status=1).stderr
    assert not Path("hybridnet-run/model.h5").exists()
    for images in IMAGES, "photos":
        assert set(api.ImageClassifier().fit(images).classes_) == {"good", "anomaly"}
    with pytest.raises(HybridNetError, match="all of one class, 'cat'"):
        api.ImageClassifier().fit(IMAGES, ["cat"] * 8)
    with pytest.raises(ValueError, match="y should be a 1d array"):
        api.ImageClassifier().fit(IMAGES, np.arange(16).reshape(8, 2))


def test_too_few_good_images_are_refused_however_they_are_chosen():
    write_folder(Path("good"), IMAGES, [""] * 8)
    with pytest.raises(HybridNetError, match="at least 4 good images"):
        api.run("good", train_per_class=2)
