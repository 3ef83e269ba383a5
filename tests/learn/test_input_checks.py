"""A model declines images that are far too large, or whose red and blue are swapped."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from tests.images import plate, tinted_blots, write_plates
from tests.support import RELEASED, SMALL, train_model, write_folder, write_npz


def reasons_for(images, model):
    predictions = api.classify(write_npz("new.npz", images), model)
    return set(predictions.reasons or [""])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    home = tmp_path_factory.mktemp("blots")
    return train_model(write_npz(home / "x.npz", *tinted_blots(12)), **SMALL, workdir=home / "run")


def test_a_wider_field_gets_no_label_unless_asked(model):
    fields, _ = tinted_blots(2, (120, 160), seed=1)
    assert reasons_for(fields, model) == {"magnification"}
    assert all(api.classify("new.npz", model, reject=False).labels)
    assert "magnification" not in reasons_for(fields[:, :96, :128], model)


@pytest.mark.parametrize("method", [Image.Resampling.BICUBIC, Image.Resampling.NEAREST])
def test_a_mere_enlargement_keeps_its_label(model, method):
    images, _ = tinted_blots(4, seed=1)
    enlarged = np.array([Image.fromarray(image).resize((320, 240), method) for image in images])
    assert reasons_for(enlarged, model) == {""}


def test_the_size_of_a_jpeg_is_that_in_which_it_is_stored():
    """Both large JPEGs are decoded at an eighth of their size."""
    images, labels = tinted_blots(6, (16, 16))
    enlarged = [np.array(Image.fromarray(image).resize((512, 512))) for image in images]
    model = train_model(write_folder(Path("train"), enlarged, labels, ".jpg"), **SMALL, size=16)

    field = Image.fromarray(np.tile(enlarged[0], (5, 5, 1)))
    field.save("field.jpg")
    field.crop((0, 0, 1024, 1024)).save("part.png")
    assert api.classify("field.jpg", model).reasons == ["magnification"]
    assert api.classify("part.png", model).reasons != ["magnification"]


@pytest.mark.parametrize(
    "settings",
    [
        dict(branch="net=windows:detectors=8"),
        pytest.param(dict(normal="0", effort=1), marks=pytest.mark.slow),
    ],
)
def test_a_model_of_windows_or_of_good_parts_takes_larger_frames(settings):
    model = train_model(write_npz("x.npz", *tinted_blots(6, (32, 40))), **settings)
    fields, _ = tinted_blots(1, (160, 200), seed=1)
    assert "magnification" not in reasons_for(fields, model)


def test_a_good_part_passes_in_a_slightly_smaller_frame():
    write_plates("train", 0, good=8)
    model = train_model("train", normal="good", max_false_alarms=0.001)
    frame = plate(np.random.default_rng(1), "good")[0]
    for width in 64, 63, 50:  # Below 64 pixels, an image has one octave fewer.
        source = write_npz("frame.npz", frame[None, :, :width])
        assert api.classify(source, model).labels == ["good"]


def test_swapped_colours_get_no_label_and_a_note_that_names_opencv(model):
    images, _ = tinted_blots(10, seed=1)
    assert reasons_for(images, model) == {""}
    predictions = api.classify(write_npz("bgr.npz", images[..., ::-1]), model)
    assert set(predictions.reasons) == {"bgr"}
    assert "OpenCV's order" in predictions.notes[-1]


def test_other_colours_are_not_called_swapped(model):
    images, _ = tinted_blots(4, seed=1)
    assert "bgr" not in reasons_for(images[..., [1, 0, 2]], model)
    assert "bgr" not in reasons_for((images * [0.85, 1, 1.15]).astype("u1"), model)


def test_an_estimator_labels_swapped_colours_with_a_warning(model, caplog):
    images, _ = tinted_blots(2, seed=1)
    classifier = api.load(model)
    classifier.predict(images)
    assert "OpenCV" not in caplog.text
    assert len(classifier.predict(images[..., ::-1])) == 4
    assert "OpenCV's order" in caplog.text


def test_a_released_model_takes_far_larger_images():
    runs = RELEASED / "v3/runs"
    images = np.load(runs / "new.npz")["images"][:4]
    fields = np.tile(images, (1, 5, 5, 1)[: images.ndim])
    assert "magnification" not in reasons_for(fields, runs / "knn.h5")


def test_a_page_of_line_drawings_is_no_enlargement_of_one():
    images = np.full((24, 100, 100), 255, "u1")
    random = np.random.default_rng(0)
    for image in images:
        for start in random.integers(10, 90, random.integers(1, 6)):
            image[start : start + 2, 10:90] = 0
    images[1::2] = images[1::2].transpose(0, 2, 1).copy()
    model = train_model(write_npz("x.npz", images, [0, 1] * 12), net="pixels", size=100)
    assert reasons_for(np.tile(images[:4], (1, 5, 5)), model) == {"magnification"}


def test_gray_is_no_reason_where_a_class_is_gray():
    """Rounding gives most gray images a trace of colour, but none to these new ones."""
    images, labels = tinted_blots(6)
    images[labels == 0] = images[labels == 0][..., :1]
    model = train_model(write_npz("x.npz", images, labels), net="pixels")
    two_levels = np.where(images[labels == 0] > 130, 255, 0).astype("u1")
    assert "gray" not in reasons_for(two_levels, model)
