"""This module turns workbooks, and the exports of labelling tools, into rows of cells."""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any
from xml.etree import ElementTree

from hybridnet_cli.data.naming import LABEL_TITLES, is_image
from hybridnet_cli.data.tables.matching import UnrelatedTable
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import log, some_of

CellRows = Iterator[list[str]]
Record = dict[str, Any]  # a JSON object, or what an export says about one image

# A sheet that spans more cells is refused, because even its empty cells take time and memory.
MAX_CELLS = 20_000_000
SAMPLE_ROWS = 50  # This many rows of each sheet decide which sheet is read.
NON_SPACE = re.compile(r"\S")


def excel_rows(name: str, file: IO[bytes]) -> CellRows:
    """Read the sheet of a workbook that holds the table, without any empty columns on its left."""
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions.
        workbook = load_workbook(file, data_only=True)
    sheet = _choose_sheet(name, workbook.worksheets)
    if sheet is None:
        return iter([])

    rows = list(_sheet_rows(name, sheet))
    for merged in sheet.merged_cells.ranges:  # A merged cell holds for all the rows that it spans.
        top = merged.min_row - 1
        column = merged.min_col - 1
        for row in rows[top + 1 : merged.max_row]:
            row[column] = rows[top][column]

    margin = 0
    while not any(row[margin] for row in rows):
        margin += 1
    return (row[margin:] for row in rows)


def _choose_sheet(name: str, sheets: list[Any]) -> Any:
    """Return the only sheet with content, or else the only one with labels or names of images.

    Return None if every sheet is empty.
    """
    first_cells = {}
    for sheet in sheets:
        first_rows = islice(_sheet_rows(name, sheet), SAMPLE_ROWS)
        first_cells[sheet] = list(chain.from_iterable(first_rows))
    filled_sheets = [sheet for sheet in sheets if any(first_cells[sheet])]
    if len(filled_sheets) <= 1:
        return filled_sheets[0] if filled_sheets else None

    def suggests_labels(cell: str) -> bool:
        return is_image(cell) or cell.lower() in LABEL_TITLES

    candidates = [sheet for sheet in filled_sheets if any(map(suggests_labels, first_cells[sheet]))]
    if len(candidates) != 1:
        titles = some_of([repr(sheet.title) for sheet in filled_sheets])
        raise HybridNetError(
            f"{name}: the table could be in any of the sheets {titles}; save the right one as a "
            "file of its own"
        )
    log.info(f"{name}: reading the sheet {candidates[0].title!r}")
    return candidates[0]


def _sheet_rows(name: str, sheet: Any) -> CellRows:
    if sheet.max_row * sheet.max_column > MAX_CELLS:
        raise HybridNetError(
            f"{name}: its cells span {sheet.dimensions}, which is too large to read; save it as CSV"
        )
    return (list(map(_cell_text, row)) for row in sheet.iter_rows(values_only=True))


def _cell_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, list) and len(value) == 1:
        return _cell_text(value[0])
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def export_rows(name: str, text: str) -> CellRows:
    """Read JSON or XML as a header of its records' keys, followed by a row for each record."""
    read_records = _cvat_records if name.lower().endswith(".xml") else _json_records
    try:
        records = list(read_records(text))
        header = list(dict.fromkeys(chain.from_iterable(records)))
        rows = [header]
        for record in records:
            rows.append([_cell_text(record.get(key)) for key in header])
    except (LookupError, TypeError, AttributeError):
        raise UnrelatedTable(
            f"{name}: it has neither one JSON object for each image, nor the labels of whole "
            "images as Label Studio, CVAT, FiftyOne, Edge Impulse or Vertex AI export them"
        ) from None
    return iter(rows)


def _json_records(text: str) -> Iterator[Record]:
    """Yield a record for each image, from a known tool's export or else from plain objects."""
    for value in _json_values(text):
        for required_keys, read_records in JSON_READERS.items():
            if value.keys() >= set(required_keys):
                yield from read_records(value)
                break
        else:
            yield value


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


def _label_studio_records(task: Record) -> Iterator[Record]:
    """Yield a task's data without any imported label, and a field for each question's choices."""
    choices_by_question = defaultdict(set)
    for annotation in task["annotations"]:
        if annotation.get("was_cancelled"):
            continue
        for result in annotation["result"]:
            choices = result.get("value", {}).get("choices")
            if choices:
                choices_by_question[result.get("from_name", "choice")].update(choices)

    record = {key: value for key, value in task["data"].items() if key != "label"}
    for question, choices in choices_by_question.items():
        record[question] = sorted(choices)
    if len(choices_by_question) == 1:
        [only_question] = choices_by_question
        record["label"] = record[only_question]
    yield record


def _fiftyone_records(export: Record) -> Iterator[Record]:
    def class_name(label: Any) -> Any:
        if isinstance(label, dict):
            label = label["label"]
        if isinstance(label, int) and export["classes"]:
            return export["classes"][label]
        return label

    for stem, labels in export["labels"].items():
        if not isinstance(labels, list):
            labels = [labels]
        yield {"file": stem, "label": [class_name(label) for label in labels]}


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
    ("data", "annotations"): _label_studio_records,
    ("classes", "labels"): _fiftyone_records,
    ("version", "files"): _edge_impulse_records,
    ("imageGcsUri",): _vertex_records,
}
