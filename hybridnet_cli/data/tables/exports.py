"""Tables that are not delimited text, as rows: workbooks, and what labelling tools export."""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any
from xml.etree import ElementTree

from hybridnet_cli.data.naming import LABEL_NAMES, is_image
from hybridnet_cli.data.tables.matching import NamesNoImages
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import log, some_of

Cells = Iterator[list[str]]
Record = dict[str, Any]  # what an export says of one image
MOST_CELLS = 20_000_000


def excel_rows(name: str, file: IO[bytes]) -> Cells:
    """The only sheet with content, or else the only one with a label column or image names."""
    from openpyxl import load_workbook

    def rows_of(sheet: Any) -> Cells:
        if sheet.max_row * sheet.max_column > MOST_CELLS:
            raise HybridNetError(f"{name}: its cells span {sheet.dimensions}; save it as CSV")
        return (list(map(_cell_text, row)) for row in sheet.iter_rows(values_only=True))

    def is_of_labels(cell: str) -> bool:
        return is_image(cell) or cell.lower() in LABEL_NAMES

    with warnings.catch_warnings(action="ignore"):  # of styles and extensions
        book = load_workbook(file, data_only=True)
    tops = {sheet: list(chain(*islice(rows_of(sheet), 50))) for sheet in book.worksheets}
    sheets = [sheet for sheet, cells in tops.items() if any(cells)]
    if not sheets:
        return iter([])
    if len(sheets) > 1:
        titles = some_of([repr(sheet.title) for sheet in sheets])
        sheets = [sheet for sheet in sheets if any(map(is_of_labels, tops[sheet]))]
        if len(sheets) != 1:
            raise HybridNetError(f"{name}: the table could be sheet {titles}; save that one alone")
        log.info(f"{name}: reading the sheet {sheets[0].title!r}")
    rows = list(rows_of(sheets[0]))
    for merged in sheets[0].merged_cells.ranges:  # Each holds for all the rows that it spans.
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    margin = min(column for row in rows for column, cell in enumerate(row) if cell)
    return (row[margin:] for row in rows)


def _cell_text(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        return _cell_text(value[0])
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def export_rows(name: str, text: str) -> Cells:
    """A header of the records' keys, and a row for each record."""
    try:
        records = list(_cvat(text) if name.lower().endswith(".xml") else _json_records(text))
        header = list(dict.fromkeys(key for record in records for key in record))
        rows = [[_cell_text(record.get(key)) for key in header] for record in records]
        return iter([header, *rows])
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
    """Its data, less any imported label, and a column for each question that has choices."""
    answers = defaultdict(set)
    for annotation in task["annotations"]:
        for result in () if annotation.get("was_cancelled") else annotation["result"]:
            if choices := result.get("value", {}).get("choices"):
                answers[result.get("from_name", "choice")].update(choices)
    chosen = {question: sorted(choices) for question, choices in answers.items()}
    data = {key: value for key, value in task["data"].items() if key != "label"}
    yield data | chosen | ({"label": next(iter(chosen.values()))} if len(chosen) == 1 else {})


def _fiftyone(export: Record) -> Iterator[Record]:
    def name(label: Any) -> Any:
        label = label["label"] if isinstance(label, dict) else label
        return export["classes"][label] if isinstance(label, int) and export["classes"] else label

    for stem, labels in export["labels"].items():
        listed = labels if isinstance(labels, list) else [labels]
        yield {"file": stem, "label": list(map(name, listed))}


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
        attributes = {node.get("name", ""): node.text for node in image.findall("tag/attribute")}
        labels = sorted({tag.attrib["label"] for tag in image.findall("tag")})
        record = {"file": image.attrib["name"], "label": labels, "split": image.get("subset")}
        yield attributes | record


# By the keys that an export's JSON object has.
ADAPTERS: dict[tuple[str, ...], Callable[[Record], Iterable[Record]]] = {
    ("data", "annotations"): _label_studio,
    ("classes", "labels"): _fiftyone,
    ("version", "files"): _edge_impulse,
    ("imageGcsUri",): _vertex,
}
