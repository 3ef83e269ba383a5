"""These functions read boxes as COCO, Pascal VOC, LabelMe and YOLO save them."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import dist
from typing import Any
from xml.etree import ElementTree

import numpy as np

from hybridnet_cli.data.listing import reporting_damage
from hybridnet_cli.data.naming import SPLITS, split_of_table
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.tables.rows import Table
from hybridnet_cli.data.tables.sidecars import LABELME_IGNORED, YOLO_LINE
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size

COCO_KEYS = "images", "annotations", "bbox"
LABELME_KEYS = "shapes", "imagePath"
YAML_SUFFIXES = ".yaml", ".yml"
# Files that list YOLO's classes, one on each line, end in one of these.
CLASS_LIST_ENDINGS = "classes.txt", ".names", "_darknet.labels"


@dataclass(frozen=True)
class Annotation:
    """What one file says about the objects in one image."""

    file: str
    image_names: tuple[str, ...]  # what the image may be called, the likeliest first
    boxes: Boxes
    size: Size | None = None  # of the image, if the file says
    is_relative: bool = False  # whether the boxes are in fractions of the image, and not in pixels
    split: str = ""  # that the file's name stands for
    labels_whole_image: bool = False  # whether the file also gives the image a class
    # The numbers by which a COCO file knows the image, and each class.
    image_id: Any = None
    category_ids: dict[str, Any] = field(default_factory=dict)


def _text_of(file: Table, errors: str = "strict") -> str:
    with reporting_damage(file.path), file.open_text(errors) as text:
        return text.read()


def _size(height: Any, width: Any) -> Size | None:
    """Return an image's size, unless it is missing, or is 0 as some tools write it."""
    size = round(float(height or 0)), round(float(width or 0))
    return size if all(size) else None


def _around(points: Array) -> list[float]:
    """Return the corners of the box around some points, which are given as x, y, x, y and so on."""
    points = np.asarray(points, float).reshape(-1, 2)
    return [*points.min(axis=0), *points.max(axis=0)]


def _missing_field(file: Table, error: KeyError) -> HybridNetError:
    return HybridNetError(f"{file}: it cannot be read, because an entry lacks {error}")


def read_json(file: Table) -> list[Annotation]:
    """Read a file of COCO or of LabelMe. Any other JSON gives nothing."""
    text = _text_of(file, "replace")
    if not any(all(f'"{key}"' in text for key in keys) for keys in (COCO_KEYS, LABELME_KEYS)):
        return []
    with reporting_damage(file.path):
        content = json.loads(_text_of(file))
        if not isinstance(content, dict):
            return []
        try:
            if "shapes" in content:
                return [_labelme_annotation(file, content)]
            return list(_coco_annotations(file, content)) if "annotations" in content else []
        except KeyError as error:
            raise _missing_field(file, error) from None


def _coco_annotations(file: Table, content: dict[str, Any]) -> Iterator[Annotation]:
    names = {entry["id"]: str(entry["name"]) for entry in content["categories"]}
    category_ids = {name: number for number, name in names.items()}
    objects = defaultdict(list)
    for entry in content["annotations"]:
        if entry["category_id"] not in names:
            raise HybridNetError(f"{file}: its categories lack the id {entry['category_id']!r}")
        if not entry.get("iscrowd"):  # A crowd's box is around many objects.
            objects[entry["image_id"]].append(entry)

    for image in content["images"]:
        entries = objects.pop(image["id"], [])
        rectangles = (map(float, entry["bbox"]) for entry in entries)
        corners = [(x, y, x + width, y + height) for x, y, width, height in rectangles]
        yield Annotation(
            file.path,
            (image["file_name"],),
            Boxes.of(corners, [names[entry["category_id"]] for entry in entries]),
            _size(image.get("height"), image.get("width")),
            split=split_of_table(os.path.basename(file.path)),
            image_id=image["id"],
            category_ids=category_ids,
        )
    if objects:
        raise HybridNetError(f"{file}: its images lack the id {next(iter(objects))!r}")


def _labelme_annotation(file: Table, content: dict[str, Any]) -> Annotation:
    corners = []
    for shape in content["shapes"]:
        points = np.array(shape["points"], float)
        if shape.get("shape_type") == "circle":  # It has its centre, and a point on its rim.
            radius = dist(*points)
            points = points[0] + [[-radius], [radius]]
        corners.append(_around(points))
    flags = content.get("flags") or {}
    return Annotation(
        file.path,
        (os.path.splitext(file.path)[0], content.get("imagePath") or ""),
        Boxes.of(corners, [str(shape["label"]) for shape in content["shapes"]]),
        _size(content.get("imageHeight"), content.get("imageWidth")),
        labels_whole_image=any(flags[name] for name in flags if name != LABELME_IGNORED),
    )


def read_voc(file: Table) -> list[Annotation]:
    """Read a file of Pascal VOC. Any other XML gives nothing."""
    if not re.search("<annotation[ >]", _text_of(file, "replace")):
        return []
    with reporting_damage(file.path):
        root = ElementTree.fromstring(_text_of(file))
        objects = root.findall("object")

        def text_at(element: ElementTree.Element, path: str) -> str:
            found = (element.findtext(path) or "").strip()
            if not found:
                raise _missing_field(file, KeyError(path))
            return found

        corners = []
        for element in objects:
            keys = "xmin", "ymin", "xmax", "ymax"
            left, top, right, bottom = (float(text_at(element, f"bndbox/{key}")) for key in keys)
            # VOC counts pixels from 1, and a box includes both its first pixel and its last.
            corners.append((left - 1, top - 1, right, bottom))
        annotation = Annotation(
            file.path,
            (os.path.splitext(file.path)[0], (root.findtext("filename") or "").strip()),
            Boxes.of(corners, [text_at(element, "name") for element in objects]),
            _size(root.findtext("size/height"), root.findtext("size/width")),
        )
    return [annotation]


@dataclass(frozen=True)
class YoloProject:
    """What the other files of a YOLO data set say about its labels."""

    names: dict[int, str] = field(default_factory=dict)  # of the classes, by their numbers
    has_keypoints: bool = False
    # Whether it is a finished data set, in which an image without a file of labels has no object.
    is_finished: bool = False
    split_paths: dict[str, str] = field(default_factory=dict)  # the split of each folder or list

    @classmethod
    def among(cls, files: Sequence[Table]) -> "YoloProject":
        """Read the data set's YAML file, or else its list of classes."""
        import yaml

        for file in files:
            if file.path.lower().endswith(YAML_SUFFIXES):
                if "names" not in _text_of(file, "replace"):
                    continue
                with reporting_damage(file.path):
                    content = yaml.load(_text_of(file), yaml.BaseLoader)  # Every value stays text.
                    if isinstance(content, dict) and "names" in content:
                        names = content["names"]
                        pairs = names.items() if isinstance(names, dict) else enumerate(names)
                        numbered = {int(number): name for number, name in pairs}
                        return cls(numbered, "kpt_shape" in content, True, _split_paths(content))

        lists = [file for file in files if file.path.lower().endswith(CLASS_LIST_ENDINGS)]
        names_by_file = [tuple(_text_of(file).strip().splitlines()) for file in lists]
        for file, names in zip(lists, names_by_file, strict=True):
            if names != names_by_file[0]:
                raise HybridNetError(f"{file}: it lists other classes than {lists[0]}; keep one")
        return cls(dict(enumerate(names_by_file[0]))) if lists else cls()

    def read(self, file: Table) -> Annotation:
        """Read one image's file. A line has a class, and then a box or an outline."""
        corners = []
        labels = []
        for line_number, line in enumerate(_text_of(file).splitlines(), 1):
            if not line.strip():
                continue
            try:
                number, *values = map(float, line.split())
                corners.append(self._corners(values))
                labels.append(self.names[int(number)] if self.names else f"{number:g}")
            except ValueError:
                problem = "is not a class's number and a box in fractions of the image"
                raise HybridNetError(f"{file}: line {line_number} {problem}") from None
            except KeyError as error:
                problem = f"has the class {error}, which the list of classes lacks"
                raise HybridNetError(f"{file}: line {line_number} {problem}") from None
        name = os.path.splitext(file.path)[0]
        return Annotation(file.path, (name,), Boxes.of(corners, labels), is_relative=True)

    def _corners(self, values: list[float]) -> list[float]:
        if len(values) >= 6 and not self.has_keypoints:
            return _around(np.array(values[: len(values) // 2 * 2]))  # A score may follow.
        x, y, width, height = values[:4]
        if max(width, height) > 2:
            raise ValueError  # These are pixels.
        return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _split_paths(content: dict[str, Any]) -> dict[str, str]:
    """Return the ends of the paths that a YAML file gives for the splits. The first split wins."""
    splits = {}
    for split in reversed(SPLITS):
        paths = content.get(split) or []
        for path in [paths] if isinstance(paths, str) else paths:
            parts = [part for part in path.replace("\\", "/").split("/") if part.strip(".")]
            splits["/" + "/".join(parts[-2:])] = split
    return splits


def is_project_file(path: str) -> bool:
    """Tell whether a file may name YOLO's classes."""
    return path.lower().endswith((*YAML_SUFFIXES, *CLASS_LIST_ENDINGS))


def looks_like_yolo(file: Table) -> bool:
    """Tell whether a text begins as YOLO's labels do."""
    with reporting_damage(file.path), file.open_text("replace") as text:
        return bool(YOLO_LINE.match(text.read(2**16)))
