"""Folders with one subfolder a class, and zips of such folders."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from hybridnet_cli.data.listing import FileOpener, images_among, is_stray, open_binary
from hybridnet_cli.data.naming import as_text, split_named, words
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.files import FileSource
from hybridnet_cli.data.sources.side_tables import use_tables_among
from hybridnet_cli.data.sources.zips import Archive
from hybridnet_cli.data.tables.names import label_array, natural_key
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note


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
    """Label each file by its top folder, once wrapping folders and the split are set aside."""
    start = len(os.path.join(root, ""))
    found = sorted(images_among(root, paths, opener), key=lambda path: natural_key(path[start:]))
    skip = _wrapping(found, start)
    by_folder = _splits({_top(name, skip) for name in found})
    splits = set(by_folder.values())
    if split := request.split_of(root, splits):
        if outside := [name for name in found if _top(name, skip) not in by_folder]:
            note(
                f"{root}: passed over {len(outside):,} images that are in no split, such as "
                f"{as_text(outside[0])}; move them into one, or name their folder too"
            )
        found = [name for name in found if by_folder.get(_top(name, skip)) == split]
        skip = _wrapping(found, skip + len(_top(found[0], skip)) + 1)
    source = FileSource(str(root), found, (_top(name, skip) for name in found), request, opener)
    source.splits = splits
    source.columns = {**source.columns, "folder": partial(_folders_beneath, found, skip)}
    if not request.settings.labels:
        use_tables_among(source, paths, request)
    return source


def _folders_beneath(paths: list[str], skip: int) -> Array:
    """Each file's first folder beneath its class that is no mere wrapper, such as `images`."""
    folders = [path[skip:].split("/")[:-1] for path in paths]
    for level in range(1, max(map(len, folders))):
        names = [own[level] if len(own) > level and own[level] != own[0] else "" for own in folders]
        if len(set(names)) > 1:
            return label_array(names)
    return label_array([""] * len(paths))


def class_folders(paths: list[str]) -> list[str]:
    """The label that each file would get in a folder of just these files."""
    names = [path.lstrip("/") for path in paths]
    skip = _wrapping(names, 0)
    return [_top(name, skip) for name in names]


def _splits(folders: set[str]) -> dict[str, str]:
    """The split of each folder, among folders whose names differ in nothing but their split.

    Alone, `train` is a class like any other, and so is `bullet_train` beside `test_tube`.
    """
    families: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for folder in sorted(folders):
        if split := split_named(folder):
            families[tuple(w for w in words(folder) if not split_named(w))][folder] = split
    whole = (f for f in families.values() if {"train"} < set(f.values()))
    return next(whole, {})


def _top(name: str, skip: int) -> str:
    """The first folder of a path after `skip` characters, if there is one."""
    folder, slash, _ = name[skip:].partition("/")
    return folder if slash else ""


def _wrapping(names: list[str], skip: int) -> int:
    """`skip`, moved past each folder that holds everything and has only folders in it."""
    while len(tops := {_top(name, skip) for name in names}) == 1 and (top := tops.pop()):
        if not all(_top(name, skip + len(top) + 1) for name in names):
            break
        skip += len(top) + 1
    return skip
