"""A sidecar is a file about one image, and has that image's name. Together they make a table."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple
from xml.etree import ElementTree

from hybridnet_cli.data.naming import TEXT_TABLE_SUFFIXES, as_text, first_and_count, split_named
from hybridnet_cli.data.tables.cells import rows_of_records
from hybridnet_cli.data.tables.exports import REGION_MARK, Record, regions_error
from hybridnet_cli.data.tables.matching import ImageNames
from hybridnet_cli.data.tables.rows import Row, Table
from hybridnet_cli.data.tables.sheets import Sheet
from hybridnet_cli.errors import HybridNetError

IMAGE_TITLE = "file"  # of the table's first column
LAST_WORD = re.compile("[-_.][A-Za-z]+$")
TEXT_TITLE = "text"  # of the column that has a plain file's content
# YOLO writes a line for each object: its class, and then four or more fractions of the image.
YOLO_LINE = re.compile(r"\s*[0-9]+([ \t]+-?[01](\.[0-9e-]+)?){4,}[ \t]*\r?$", re.MULTILINE)
LABELME_KEYS = {"flags", "shapes"}
LABELME_IGNORED = "__ignore__"  # This flag marks an image that is to have no label.
# A longer value is not a label or a group, and may be a whole image, so it is not kept.
MAX_VALUE_LENGTH = 200


class Sidecar(NamedTuple):
    """A file that has the name of one or more images."""

    file: Table
    stem: str  # its path, without its suffix or a last word such as `_label`
    namesakes: list[int]  # the indices of those images


def find_sidecars(files: list[Table], file_names: ImageNames) -> list[list[Sidecar]]:
    """Return the sidecars among these files, by their kind. A lone file is no sidecar."""
    by_ending = defaultdict(list)
    for file in files:
        path = as_text(file.path)
        if not path.lower().endswith(TEXT_TABLE_SUFFIXES):
            continue
        whole_stem = os.path.splitext(path)[0]
        for stem in whole_stem, LAST_WORD.sub("", whole_stem):
            namesakes = file_names.find_exact(os.path.basename(stem))
            if namesakes:
                by_ending[path.removeprefix(stem)].append(Sidecar(file, stem, namesakes))
                break
    return [sidecars for sidecars in by_ending.values() if len(sidecars) > 1]


def match_sidecars(sidecars: list[Sidecar], ids: Sequence[str]) -> dict[str, Table]:
    """Return each sidecar's file by its image's id. Refuse any that could be another image's."""
    image_folders = set(map(os.path.dirname, ids))
    in_folder_named = defaultdict(list)  # by the name of the folder and that of the image
    for index, image in enumerate(ids):
        for path in image, os.path.splitext(image)[0]:
            in_folder_named[tuple(path.split("/")[-2:])].append(index)

    files: dict[str, Table] = {}
    for file, stem, namesakes in sidecars:
        indices = in_folder_named.get(tuple(stem.split("/")[-2:]), namesakes)
        images = [ids[index] for index in indices]
        folder = os.path.dirname(stem)
        if folder in image_folders:  # Its image is beside it, or else is gone.
            images = [image for image in images if os.path.dirname(image) == folder]
        elif _split_in(stem):
            images = [image for image in images if _split_in(image) in (None, _split_in(stem))]

        if len(images) > 1:
            raise HybridNetError(
                f"{file}: it could be about {images[0]} or {images[1]}; put it beside its image"
            )
        if images and files.setdefault(images[0], file) is not file:
            raise HybridNetError(
                f"{file}: it and {files[images[0]]} could both be about {images[0]}; keep only one"
            )
    return files


def _split_in(path: str) -> str | None:
    """Return the split that the innermost such folder of a path stands for."""
    return next(filter(None, map(split_named, path.split("/")[-2::-1])), None)


def sidecar_sheet(sidecars: Mapping[str, Table]) -> Sheet:
    """Read the sidecar of each of these images, as a table whose first column has the images."""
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
    header, *cell_rows = rows_of_records(records)
    rows = [Row(line, cells) for line, cells in enumerate(cell_rows, 1)]
    return Sheet(Table(name, read_cells=partial(iter, cell_rows)), header, rows)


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
            fields = {"label" if suffix == "cls" else TEXT_TITLE: text.strip()}
    except (json.JSONDecodeError, ElementTree.ParseError) as error:
        raise HybridNetError(f"{sidecar}: it is damaged ({error})") from None

    has_label = suffix == "json" and fields.get("label")
    if not has_label and (REGION_MARK.search(text) or YOLO_LINE.match(text)):
        raise regions_error(sidecar)
    return fields


def _json_fields(sidecar: Table, text: str) -> Record:
    value = json.loads(text)
    if not isinstance(value, dict):
        return {TEXT_TITLE: value}
    if not value.keys() >= LABELME_KEYS:
        return value

    flags = value["flags"] or []
    if isinstance(flags, dict):
        flags = [name for name, is_set in flags.items() if is_set]
    if LABELME_IGNORED in flags:
        return {"label": None}
    return {"label": flags}
