"""A sidecar is a file about one image, and has that image's name. Together they make a table."""

import json
import re
from collections.abc import Mapping
from functools import partial
from xml.etree import ElementTree

from hybridnet_cli.data.naming import first_and_count
from hybridnet_cli.data.tables.cells import rows_of_records
from hybridnet_cli.data.tables.exports import REGION_MARK, Record, regions_error
from hybridnet_cli.data.tables.rows import Table
from hybridnet_cli.errors import HybridNetError

IMAGE_TITLE = "file"  # of the table's first column
# YOLO writes a line for each object: its class, and then four or more fractions of the image.
YOLO_LINE = re.compile(r"\s*[0-9]+([ \t]+-?[01](\.[0-9e-]+)?){4,}[ \t]*\r?$", re.MULTILINE)
LABELME_KEYS = {"flags", "shapes"}
LABELME_IGNORED = "__ignore__"  # This flag marks an image that is to have no label.
# A longer value is not a label or a group, and may be a whole image, so it is not kept.
MAX_VALUE_LENGTH = 200


def sidecar_table(sidecars: Mapping[str, Table]) -> Table:
    """Read the sidecar of each of these images, as a table with a row for each."""
    records = []
    for image, sidecar in sidecars.items():
        fields = _read_sidecar(sidecar)
        kept = {
            key: value
            for key, value in fields.items()
            if key != IMAGE_TITLE and len(str(value)) <= MAX_VALUE_LENGTH
        }
        records.append({IMAGE_TITLE: image} | kept)
    name = first_and_count([sidecar.path for sidecar in sidecars.values()])
    return Table(name, read_cells=partial(rows_of_records, records))


def _read_sidecar(sidecar: Table) -> Record:
    with sidecar.open_text() as file:
        text = file.read()
    suffix = sidecar.path.lower().rpartition(".")[2]
    try:
        if suffix == "json":
            fields = _json_fields(sidecar, text)
        elif suffix == "xml":
            leaves = (node for node in ElementTree.fromstring(text).iter() if not len(node))
            fields = {leaf.tag: leaf.text for leaf in leaves}
        else:
            fields = {"label" if suffix == "cls" else "text": text.strip()}
    except (json.JSONDecodeError, ElementTree.ParseError) as error:
        raise HybridNetError(f"{sidecar}: it is damaged ({error})") from None

    has_label = suffix == "json" and fields.get("label")
    if not has_label and (REGION_MARK.search(text) or YOLO_LINE.match(text)):
        raise regions_error(sidecar)
    return fields


def _json_fields(sidecar: Table, text: str) -> Record:
    value = json.loads(text)
    if not isinstance(value, dict):
        return {"text": value}
    if not value.keys() >= LABELME_KEYS:
        return value

    flags = [name for name, is_set in dict(value["flags"] or {}).items() if is_set]
    if LABELME_IGNORED in flags:
        return {"label": None}
    if len(flags) > 1:
        raise HybridNetError(
            f"{sidecar}: it has several labels, {' and '.join(flags)}; set one flag for each image"
        )
    return {"label": flags}
