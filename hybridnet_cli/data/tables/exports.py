"""This module turns the JSON and XML exports of labelling tools into rows of cells."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from hybridnet_cli.data.naming import is_image, split_named
from hybridnet_cli.data.tables.cells import CellRows, rows_of_records
from hybridnet_cli.errors import HybridNetError

Record = dict[str, Any]  # a JSON object, or what an export says about one image

NON_SPACE = re.compile(r"\S")
# The keys and tags under which COCO, Pascal VOC, CVAT, Label Studio, LabelMe, VIA, Edge Impulse,
# FiftyOne, Create ML and Vertex AI keep boxes and outlines.
REGION_MARK = re.compile(
    r"<(bndbox|box|polygon|polyline|mask)[ >]"
    r'|"(bbox|bounding_?box\w*|(rectangle|polygon|brush|ellipse)labels|points|shape_attributes'
    r'|coordinates)"\s*:\s*[\[{]\s*[^]}\s]',
    re.IGNORECASE,
)
# Label Studio adds this column to a table. Its questions may have any titles, as may imported data.
LABEL_STUDIO_TITLE = "annotation_id"


class _Disagreement(Exception):
    """Two annotations give one image different labels."""


class HasRegions(HybridNetError):
    """A file marks objects within images, where the labels of whole images were looked for."""


def regions_error(name: object) -> HasRegions:
    """Return the error for a file that marks objects within images."""
    return HasRegions(
        f"{name}: it has boxes or outlines of objects. Only `run` learns to find those, from a "
        "folder with the images and their files of COCO, Pascal VOC, YOLO or LabelMe"
    )


def export_rows(name: str, text: str) -> CellRows:
    """Read JSON or XML as a header of its records' keys, followed by a row for each record."""
    read_records = _cvat_records if name.lower().endswith(".xml") else _json_records
    try:
        records = list(read_records(text))
    except (LookupError, TypeError, AttributeError):
        records = []
    except _Disagreement as error:
        raise HybridNetError(f"{name}: {error}; keep only the right one") from None

    if REGION_MARK.search(text) and not any(record.get("label") for record in records):
        raise regions_error(name)
    if not records:
        raise HybridNetError(
            f"{name}: it has neither one JSON object for each image, nor the labels of whole "
            "images as Label Studio, CVAT, FiftyOne, Edge Impulse or Vertex AI export them"
        )
    return rows_of_records(records)


def _json_records(text: str) -> Iterator[Record]:
    """Yield a record for each image, from a known tool's export or else from plain objects."""
    values = _json_values(text)
    if values and all(value.keys() >= {"data", "annotations"} for value in values):
        yield from _label_studio_records(values)
        return
    for value in values:
        for required_keys, read_records in JSON_READERS.items():
            if value.keys() >= set(required_keys):
                yield from read_records(value)
                break
        else:
            yield from _plain_records(value) if len(values) == 1 else [value]


def _plain_records(value: Record) -> Iterator[Record]:
    """Read a file's only object. It may map images to labels, or classes or splits to images."""
    if all(map(is_image, value)):
        for image, entry in value.items():
            yield {"file": image} | (entry if isinstance(entry, dict) else {"label": entry})
    elif all(map(_is_list_of_names, value.values())):
        title = "split" if all(map(split_named, value)) else "label"
        for key, images in value.items():
            yield from ({"file": image, title: key} for image in images)
    else:
        yield value


def _is_list_of_names(entry: object) -> bool:
    return isinstance(entry, list) and all(isinstance(name, str) for name in entry)


def _json_values(text: str) -> list[Any]:
    """Parse one JSON value, or several in a row as in JSON Lines. A list gives its items."""
    decoder = json.JSONDecoder()
    values = []
    end = 0
    while next_character := NON_SPACE.search(text, end):
        value, end = decoder.raw_decode(text, next_character.start())
        if isinstance(value, list):
            values.extend(value)
        else:
            values.append(value)
    return values


def _label_studio_records(tasks: list[Record]) -> Iterator[Record]:
    """Yield each task's data without any imported label, and the answers to each question.

    The only question gives the labels. With several, the records are marked as Label Studio's own
    tables are, so that none is preferred for its title.
    """
    answers = list(map(_label_studio_answers, tasks))
    questions = {question for by_question in answers for question in by_question}
    for task, by_question in zip(tasks, answers, strict=True):
        record = {key: value for key, value in task["data"].items() if key != "label"}
        record |= by_question
        if len(questions) == 1:
            record["label"] = next(iter(by_question.values()), None)
        else:
            record[LABEL_STUDIO_TITLE] = task.get("id", 0)
        yield record


def _label_studio_answers(task: Record) -> dict[str, list[str]]:
    """Return the choices for each question. All who answered it must have chosen the same."""
    answers: dict[str, list[str]] = {}
    for annotation in task["annotations"]:
        if annotation.get("was_cancelled"):
            continue
        for result in annotation["result"]:
            choices = result.get("value", {}).get("choices")
            if not choices:
                continue
            first = answers.setdefault(result.get("from_name", "choice"), sorted(choices))
            if first != sorted(choices):
                raise _Disagreement(
                    f"the annotations of task {task.get('id')} disagree, with {', '.join(first)} "
                    f"and with {', '.join(choices)}"
                )
    return answers


def _fiftyone_records(export: Record) -> Iterator[Record]:
    def class_name(label: Any) -> Any:
        if isinstance(label, dict) and "bounding_box" in label:
            return None
        if isinstance(label, dict):
            label = label["label"]
        if isinstance(label, int) and export["classes"]:
            return export["classes"][label]
        return label

    for stem, labels in export["labels"].items():
        if not isinstance(labels, list):
            labels = [labels]
        names = map(class_name, labels)
        yield {"file": stem, "label": [name for name in names if name is not None]}


def _edge_impulse_records(export: Record) -> Iterator[Record]:
    for file in export["files"]:
        record = {
            "file": file["path"],
            "label": file.get("label", {}).get("label"),
            "split": file.get("category"),
        }
        yield file.get("metadata", {}) | record


def _vertex_records(line: Record) -> Iterator[Record]:
    labels = line.get("classificationAnnotations") or [line.get("classificationAnnotation", {})]
    yield {
        "file": line["imageGcsUri"],
        "label": [label.get("displayName") for label in labels],
        "split": line.get("dataItemResourceLabels", {}).get("aiplatform.googleapis.com/ml_use"),
    }


def _cvat_records(text: str) -> Iterator[Record]:
    for image in ElementTree.fromstring(text).iter("image"):
        attributes = {node.get("name", ""): node.text for node in image.findall("tag/attribute")}
        labels = sorted({tag.attrib["label"] for tag in image.findall("tag")})
        record = {"file": image.attrib["name"], "label": labels, "split": image.get("subset")}
        yield attributes | record


# Each tool's export is recognised by the keys of its JSON object.
JSON_READERS: dict[tuple[str, ...], Callable[[Record], Iterable[Record]]] = {
    ("classes", "labels"): _fiftyone_records,
    ("version", "files"): _edge_impulse_records,
    ("imageGcsUri",): _vertex_records,
}
