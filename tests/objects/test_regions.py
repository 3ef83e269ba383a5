"""Labelling the objects that another tool has found, and labelling tiles."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from tests.objects.support import field, save_fields, write_coco, write_yolo
from tests.support import hybridnet, rows_of, stripes, write_folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A model of single objects, from class folders."""
    home = tmp_path_factory.mktemp("single")
    crops = []
    labels = []
    for pixels, objects in map(field, range(6)):
        for label, left, top, right, bottom in objects:
            crops.append(pixels[top:bottom, left:right])
            labels.append(label)
    folder = write_folder(home / "crops", crops, labels)
    return api.run(folder, workdir=home / "work", effort=2, holdout=0)["model"]


def labelled(model, *arguments):
    rows = rows_of(hybridnet("classify", *arguments, "--model", model, "--no-reject"))
    boxes = np.array([[row[key] for key in ("x", "y", "width", "height")] for row in rows], int)
    boxes[:, 2:] += boxes[:, :2]
    return [(row["label"], *box) for row, box in zip(rows, boxes.tolist(), strict=True)]


def save_mask(path, seed, first_number, dtype):
    pixels, objects = field(seed)
    mask = np.zeros(pixels.shape, dtype)
    for number, (_, left, top, right, bottom) in enumerate(objects):
        mask[top:bottom, left:right] = first_number + 3 * number if first_number else 255
    Path(path).parent.mkdir(exist_ok=True)
    image = Image.fromarray(mask)
    if "palette" in path:
        image.putpalette([0, 0, 0, *np.random.default_rng(0).integers(1, 256, 255 * 3).tolist()])
    image.save(path)


@pytest.mark.parametrize(
    ("path", "regions", "first_number", "dtype"),
    [
        ("fields/f{}_cp_masks.png", "fields", 300, np.uint16),
        ("masks/f{}.tif", "masks", 70_000, np.int32),
        ("palette/f{}.png", "palette", 1, np.uint8),
        ("masks/f{}_mask.png", "masks", 0, np.uint8),
    ],
)
def test_masks_give_the_objects(model, path, regions, first_number, dtype):
    save_fields("fields", [20, 21])
    for seed in 20, 21:
        save_mask(path.format(seed), seed, first_number, dtype)

    rows = labelled(model, "fields", "--regions", regions)

    expected = field(20)[1] + field(21)[1]
    assert rows == expected if first_number > 1 else sorted(rows) == sorted(expected)


def test_boxes_give_the_objects(model):
    objects = save_fields("fields", [20, 21])
    write_coco("boxes.json", objects)
    write_yolo("yolo", objects)

    for regions in "boxes.json", "yolo":
        assert labelled(model, "fields", "--regions", regions) == field(20)[1] + field(21)[1]
    assert labelled(model, "fields/f21.png", "--regions", "boxes.json") == field(21)[1]
    counts = api.classify("fields", model, regions="yolo", per_group=True, reject=False).shares
    assert sum(row.count for row in counts if row.group == "fields/f20.png") == len(field(20)[1])


def test_a_mask_of_another_size_or_name_is_named(model):
    save_fields("fields", [20])
    Path("masks").mkdir()
    Image.new("L", (10, 10), 1).save("masks/other.png")
    arguments = "classify", "fields", "--model", model, "--regions", "masks"
    assert "masks: it has neither boxes nor masks" in hybridnet(*arguments, status=1).stderr

    Path("masks/other.png").rename("masks/f20.png")
    assert "masks/f20.png: it has 10x10 pixels" in hybridnet(*arguments, status=1).stderr


def test_tiles_cover_the_image_and_are_drawn(made):
    pixels, labels = stripes(2, seed=3)
    mosaic = np.vstack([np.hstack(pixels[:3]), np.hstack(pixels[3:])])
    Image.fromarray(np.pad(mosaic, [(0, 0), (0, 1)], "edge")).save("large.png")

    rows = labelled(made.model, "large.png", "--tiles", 12)

    assert [row[1:3] for row in rows] == [(x, y) for y in (0, 12) for x in (0, 12, 24, 25)]
    assert [row[0] for row in rows if row[1] != 25] == list(map(str, labels))
    hybridnet("plot", "tiles", made.model, "large.png", "--tiles", 12, "--out", "tiles.png")
    with Image.open("tiles.png") as figure:
        assert np.ptp(np.asarray(figure.convert("RGB"), int), axis=2).mean() > 10  # It is tinted.


def test_json_results_have_the_scores_of_the_table():
    pixels, labels = stripes(8)
    good_parts = write_folder(Path("parts"), pixels[labels == 0], ["good"] * 8)
    model = api.run(good_parts, holdout=0)["model"]
    Image.fromarray(np.hstack(stripes(1, seed=3)[0])).save("large.png")

    arguments = "classify", "large.png", "--model", model, "--tiles", 12, "--no-reject"
    hybridnet(*arguments, "--out", "tiles.json")

    scores = [record["score"] for record in json.loads(Path("tiles.json").read_text())]
    assert scores == [float(row["score"]) for row in rows_of(hybridnet(*arguments))]
