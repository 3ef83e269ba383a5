"""Boxes in the formats and the folders of the usual labelling tools."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from hybridnet_cli.commands.job import started
from hybridnet_cli.data.codecs.planes import apply_orientation
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.pipeline.annotated import (
    find_trees,
    open_annotated_train_and_test,
    require_trees,
)
from hybridnet_cli.runtime.notes import notes_so_far
from tests.objects.support import (
    field,
    save_fields,
    write,
    write_coco,
    write_labelme,
    write_voc,
    write_yolo,
)

TRAIN = range(4)
TEST = range(4, 6)


def opened(path="set", **settings):
    """Return the objects of the training and of the test images by their stems, and the notes."""
    with started("run", settings) as job:
        trees = find_trees(job.reader, [Path(path)]) or require_trees(job.reader, [Path(path)])
        sets = open_annotated_train_and_test(job.reader, trees, [], use_test_split=True)
        return *map(objects_of, sets), "\n".join(notes_so_far())


def objects_of(annotated):
    if annotated is None:
        return None
    return {
        Path(image).stem: [
            (label, *corners.round(2))
            for label, corners in zip(boxes.labels, boxes.corners, strict=True)
        ]
        for image, boxes in zip(annotated.images.ids(), annotated.boxes, strict=True)
    }


def expected(seeds):
    return {f"f{seed}": field(seed)[1] for seed in seeds}


def coco_2017():
    for split, seeds in ("train2017", TRAIN), ("val2017", TEST):
        write_coco(f"set/annotations/instances_{split}.json", save_fields(f"set/{split}", seeds))


def coco_in_one_folder():
    for split, seeds in ("train", TRAIN), ("test", TEST):
        write_coco(f"set/{split}.json", save_fields("set/images", seeds))
    write_coco("set/all.json", save_fields("set/images", [*TRAIN, *TEST]))


def roboflow():
    for split, seeds in ("train", TRAIN), ("valid", TEST):
        write_coco(f"set/{split}/_annotations.coco.json", save_fields(f"set/{split}", seeds))


def voc_devkit():
    home = "set/VOCdevkit/VOC2007"
    write_voc(f"{home}/Annotations", save_fields(f"{home}/JPEGImages", [*TRAIN, *TEST], ".jpg"))
    for split, seeds in ("trainval", TRAIN), ("test", TEST):
        write(f"{home}/ImageSets/Main/{split}.txt", "".join(f"f{seed}\r\n" for seed in seeds))
    write(f"{home}/ImageSets/Main/disc_test.txt", "f4 1\nf5 -1\n")
    write(f"{home}/ImageSets/Segmentation/test.txt", "f0\n")


def ultralytics():
    for split, seeds in ("train", TRAIN), ("val", TEST):
        write_yolo(f"set/labels/{split}", save_fields(f"set/images/{split}", seeds))
    write("set/data.yaml", "train: images/train\nval: images/val\nnames:\n  0: disc\n  1: square\n")


def darknet():
    write_yolo("set/obj_train_data", save_fields("set/obj_train_data", [*TRAIN, *TEST]))
    write("set/obj.names", "disc\nsquare\n")
    for split, seeds in ("train", TRAIN), ("test", TEST):
        write(f"set/{split}.txt", "".join(f"data/obj_train_data/f{seed}.png\n" for seed in seeds))


def labelme():
    for split, seeds in ("train", TRAIN), ("test", TEST):
        write_labelme(f"set/{split}/json", save_fields(f"set/{split}/images", seeds))


LAYOUTS = coco_2017, coco_in_one_folder, roboflow, voc_devkit, ultralytics, darknet, labelme


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_boxes_and_splits(layout):
    layout()
    assert opened() == (expected(TRAIN), expected(TEST), "")
    assert opened(shutil.make_archive("set", "zip", "set"))[:2] == opened()[:2]


def test_the_splits_may_have_files_of_the_same_names():
    for split, seed in ("train", 0), ("test", 1):
        Path(f"set/images/{split}").mkdir(parents=True)
        pixels, objects = field(seed)
        Image.fromarray(pixels).save(f"set/images/{split}/1.png")
        write_voc(f"set/boxes/{split}", {"1.png": objects})

    assert opened()[:2] == ({"1": field(0)[1]}, {"1": field(1)[1]})


def test_the_boxes_may_lie_outside_the_folder():
    write_coco("boxes.json", save_fields("set", TRAIN))
    assert opened(labels="boxes.json")[0] == expected(TRAIN)


@pytest.mark.parametrize(
    ("layout", "labels"),
    [(voc_devkit, "set/VOCdevkit/VOC2007/Annotations"), (ultralytics, "set/labels")],
)
def test_naming_the_boxes_keeps_the_splits_and_the_classes(layout, labels):
    layout()
    assert opened(labels=labels) == opened()


def test_one_folder_of_a_yolo_set_has_its_classes():
    write_yolo("set/test", save_fields("set/test", TEST))
    write("set/classes.txt", "disc\nsquare\n")
    assert opened("set/test")[0] == expected(TEST)


def test_the_yaml_file_may_name_any_folders_as_splits():
    for folder, seeds in ("a", TRAIN), ("b", TEST):
        write_yolo(f"set/labels/{folder}", save_fields(f"set/images/{folder}", seeds))
    write("set/data.yaml", "train: ../images/a\nval: [images/b]\nnames: [disc, square]\n")
    assert opened()[:2] == (expected(TRAIN), expected(TEST))


def test_a_lone_split_is_trained_on_and_not_also_the_test_set():
    write_coco("set/instances_val2017.json", save_fields("set/images", TRAIN))
    assert opened()[:2] == (expected(TRAIN), None)


def test_the_boxes_of_a_missing_image_do_not_go_to_its_namesake_in_another_split():
    ultralytics()
    write_yolo("set/labels/train", save_fields("set/images/val", [9]))

    train, test, notes = opened()

    assert (train, test) == (expected(TRAIN), expected(TEST) | {"f9": []})
    assert "1 annotations are about images that are not there" in notes


def test_stray_files_leave_class_folders_as_they_are():
    write_labelme("set/a", dict([save_fields("set/a", TRAIN).popitem()]))
    save_fields("set/b", TEST)
    write("set/meta.json", '{"shapes": ["circle"]}\n{"shapes": []}')
    Path("set/notes.json").write_bytes(b'{"by": "\xe9"}')
    with started("run", {}) as job:
        assert find_trees(job.reader, [Path("set")]) == []


def test_an_outline_gives_the_box_around_it():
    save_fields("set", [0])
    write("set/f0.txt", "3 0.25 0.25 0.5 0.375 0.375 0.5\n")
    assert opened()[0] == {"f0": [("3", 32, 24, 64, 48)]}


def test_an_image_without_a_file_has_no_objects_only_in_a_finished_yolo_set():
    write_yolo("set", save_fields("set", TRAIN))
    write("set/classes.txt", "disc\nsquare\n")
    save_fields("set", [9])
    train, _, notes = opened()
    assert train == expected(TRAIN)
    assert "left out 1 images" in notes

    write("set/data.yaml", "names: [disc, square]")
    assert opened()[0] == expected(TRAIN) | {"f9": []}


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_turn_as_their_image_does(orientation):
    pixels = np.zeros((6, 9, 1))
    pixels[1:3, 2:7] = 1
    upright = apply_orientation(pixels, orientation)[..., 0]

    [[x, y, width, height]] = (
        Boxes.of([(2, 1, 7, 3)]).upright(orientation, upright.shape).in_whole_pixels()
    )

    assert upright[y : y + height, x : x + width].sum() == width * height == 10


@pytest.mark.parametrize("were_drawn_upright", [True, False])
def test_an_exif_rotation_does_not_move_the_boxes(were_drawn_upright):
    pixels, objects = field(0)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Path("set").mkdir()
    Image.fromarray(np.rot90(pixels)).save("set/f0.jpg", exif=exif)
    if were_drawn_upright:
        write_voc("set", {"f0.jpg": objects})
    else:
        turned = [(name, y0, 128 - x1, y1, 128 - x0) for name, x0, y0, x1, y1 in objects]
        write_voc("set", {"f0.jpg": turned}, size=(128, 96))

    assert opened()[0] == expected([0])


def test_boxes_follow_an_image_that_was_shrunk_but_not_one_of_another_shape():
    objects = save_fields("set", [0])["f0.png"]
    doubled = [(label, *np.multiply(corners, 2)) for label, *corners in objects]
    write_voc("set", {"f0.png": doubled}, size=(192, 256))
    assert opened()[0] == expected([0])

    write_voc("set", {"f0.png": doubled}, size=(192, 300))
    with pytest.raises(HybridNetError, match=r"f0\.xml: its boxes are for an image of 300x192"):
        opened()


def test_a_box_that_is_empty_or_outside_is_named_and_left_out():
    objects = save_fields("set", [0])["f0.png"]
    write_voc("set", {"f0.png": [("disc", 5, 5, 6, 6), ("disc", 200, 5, 220, 25), *objects]})

    train, _, notes = opened()

    assert train == expected([0])
    assert "f0.xml: box 1 of set/f0.png is empty" in notes
    assert "f0.xml: box 2 of set/f0.png lies outside its image" in notes


def without_a_category(text):
    return json.dumps(json.loads(text) | {"categories": []})


@pytest.mark.parametrize(
    ("layout", "file", "spoil", "message"),
    [
        (roboflow, "train/_annotations.coco.json", lambda text: text[:-9], "damaged"),
        (roboflow, "train/_annotations.coco.json", without_a_category, "lack the id"),
        (voc_devkit, "VOCdevkit/VOC2007/Annotations/f1.xml", lambda text: text[:-9], "damaged"),
        (
            voc_devkit,
            "VOCdevkit/VOC2007/Annotations/f1.xml",
            lambda text: text.replace("xmin", "left"),
            "lacks 'bndbox/xmin'",
        ),
        (ultralytics, "labels/train/f1.txt", lambda text: "0 50 50 20 20", "line 1 is not"),
        (ultralytics, "labels/train/f1.txt", lambda text: "0 0.5 0.5", "line 1 is not"),
        (ultralytics, "labels/train/f1.txt", lambda text: "2" + text[1:], "has the class 2"),
        (labelme, "train/json/f1.json", lambda text: text.replace("points", "p"), "lacks 'points'"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(layout, file, spoil, message):
    layout()
    path = Path("set", file)
    path.write_text(spoil(path.read_text()))

    with pytest.raises(HybridNetError, match=f"^set/{file}: .*{message}"):
        opened()
