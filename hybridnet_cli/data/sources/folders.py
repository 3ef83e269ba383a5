"""Folders of images, and zips of such folders."""

import os
from collections.abc import Iterator
from pathlib import Path

from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.listing import FileOpener, images_among, is_stray, open_binary
from hybridnet_cli.data.naming import as_text
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.extras import extra_rows
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.sources.levels import Levels
from hybridnet_cli.data.sources.side_tables import use_tables_among
from hybridnet_cli.data.sources.zips import Archive
from hybridnet_cli.data.tables.names import label_array, natural_key
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.progress import some_of


def open_folder(path: Path, request: Request) -> FileSource:
    paths = [os.path.join(path, name) for name in _walk(str(path), "", ())]
    return _classified(path, paths, open_binary, request)


def open_zip(path: Path, request: Request) -> FileSource:
    archive = Archive(path, request.settings.max_pixels)
    return _classified(path, list(archive.members), archive.open, request)


def _walk(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
    """Paths below a folder, through links, but not round a loop of them."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield prefix + entry.name
            elif not is_stray(entry.name):
                yield from _walk(entry.path, f"{prefix}{entry.name}/", (*above, real))


def _classified(root: Path, paths: list[str], opener: FileOpener, request: Request) -> FileSource:
    """The images of the wanted split, with the classes and groups that their folders give."""
    start, settings = len(os.path.join(root, "")), request.settings
    images = sorted(images_among(root, paths, opener), key=lambda path: natural_key(path[start:]))
    if not images:
        others = sorted(path for path in paths if not is_stray(os.path.basename(path)))
        advice = f"; if a file holds them, give that file: it has {some_of(others, 8)}"
        raise HybridNetError(f"{root}: there are no images in it{advice if others else ''}")
    listed = FileSource(str(root), images, request, opener)
    extras = extra_rows(listed, [path[start:] for path in images])
    images = [path for row, path in enumerate(images) if row not in extras]
    levels = Levels(root, [path[start:] for path in images])
    rows = request.rows_of_split(root, levels.splits, images)
    level = levels.class_level(rows, settings.class_level, must_be_sure=False)
    groups, labels = label_array(levels.groups(rows, level)), levels.labels(rows, level)

    source = FileSource(str(root), [images[row] for row in rows], request, opener)
    source.labels, source.splits = label_array(labels), set(levels.splits) - {""}
    source.columns |= Columns({"folder": groups.copy})
    source.other_ids = [as_text(path) for path in set(images) - set(source.paths)]
    source.leaves_unlabelled = all(levels.folders[row] for row in rows)
    roles = ["class"] if any(labels) else []
    if groups.any():
        roles = ["group", "class"] if level else ["class", "group"]
    source.reading = "/".join(["split", *roles] if source.splits else roles)
    if not settings.labels and not use_tables_among(source, sorted(paths), request):
        # The folders give the labels after all, so a doubt about their levels is an error.
        levels.class_level(rows, settings.class_level, must_be_sure=request.wants_labels)
    return source


def class_folders(paths: list[str]) -> list[str]:
    """The label that each file would get in a folder of just these files."""
    levels, rows = Levels("", [path.lstrip("/") for path in paths]), range(len(paths))
    return levels.labels(rows, levels.class_level(rows, None, must_be_sure=False))
