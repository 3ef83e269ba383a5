"""What labelling tools export, as rows of cells. Each adapter gives one record an image."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from hybridnet_cli.data.tables.excel import Cells, cell_text
from hybridnet_cli.data.tables.matching import NamesNoImages

Record = dict[str, Any]


def export_rows(name: str, text: str) -> Cells:
    """A header of the records' keys, and a row for each record."""
    try:
        records = list(_cvat(text) if name.lower().endswith(".xml") else _json_records(text))
        header = list(dict.fromkeys(key for record in records for key in record))
        return iter(
            [header, *([cell_text(record.get(key)) for key in header] for record in records)]
        )
    except (LookupError, TypeError, AttributeError):
        raise NamesNoImages(
            f"{name}: it has neither one JSON object for each image, nor the labels of whole "
            "images as Label Studio, CVAT, FiftyOne, Edge Impulse or Vertex AI export them"
        ) from None


def _json_records(text: str) -> Iterator[Record]:
    decoder, values, end = json.JSONDecoder(), [], 0
    while start := re.compile(r"\S").search(text, end):  # JSON lines hold several values.
        value, end = decoder.raw_decode(text, start.start())
        values += value if isinstance(value, list) else [value]
    for value in values:
        adapters = (adapter for keys, adapter in ADAPTERS.items() if value.keys() >= set(keys))
        yield from next(adapters, lambda record: [record])(value)


def _label_studio(task: Record) -> Iterator[Record]:
    """Its data, and a column for each question that has choices."""
    answers = defaultdict(set)
    for annotation in task["annotations"]:
        for result in () if annotation.get("was_cancelled") else annotation["result"]:
            if choices := result.get("value", {}).get("choices"):
                answers[result.get("from_name", "choice")].update(choices)
    chosen = {question: sorted(choices) for question, choices in answers.items()}
    data = {key: value for key, value in task["data"].items() if key != "label"}  # an older one
    yield data | chosen | ({"label": next(iter(chosen.values()))} if len(chosen) == 1 else {})


def _fiftyone(export: Record) -> Iterator[Record]:
    def name(label: Any) -> Any:
        label = label["label"] if isinstance(label, dict) else label
        return export["classes"][label] if isinstance(label, int) and export["classes"] else label

    for stem, labels in export["labels"].items():
        yield {
            "file": stem,
            "label": [*map(name, labels if isinstance(labels, list) else [labels])],
        }


def _edge_impulse(export: Record) -> Iterator[Record]:
    for file in export["files"]:
        record = {"file": file["path"], "label": file.get("label", {}).get("label")}
        yield file.get("metadata", {}) | record | {"split": file.get("category")}


def _vertex(line: Record) -> Iterator[Record]:
    labels = line.get("classificationAnnotations") or [line.get("classificationAnnotation", {})]
    yield {
        "file": line["imageGcsUri"],
        "label": [label.get("displayName") for label in labels],
        "split": line.get("dataItemResourceLabels", {}).get("aiplatform.googleapis.com/ml_use"),
    }


def _cvat(text: str) -> Iterator[Record]:
    for image in ElementTree.fromstring(text).iter("image"):
        attributes = {each.get("name", ""): each.text for each in image.findall("tag/attribute")}
        labels = sorted({tag.attrib["label"] for tag in image.findall("tag")})
        yield attributes | {
            "file": image.attrib["name"],
            "label": labels,
            "split": image.get("subset"),
        }


# By the keys that an export's JSON object has.
ADAPTERS: dict[tuple[str, ...], Callable[[Record], Iterable[Record]]] = {
    ("data", "annotations"): _label_studio,
    ("classes", "labels"): _fiftyone,
    ("version", "files"): _edge_impulse,
    ("imageGcsUri",): _vertex,
}
