"""Image files: loose, in folders with one subfolder a class, or in zip archives of such folders."""

import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from pathlib import Path

from hybridnet_cli.images.codecs.checks import UnreadableImage, require_finite
from hybridnet_cli.images.labels.names import label_array, natural_key
from hybridnet_cli.images.naming import as_text, is_image, split_named, words
from hybridnet_cli.images.request import Request
from hybridnet_cli.images.sources.base import Source, digest
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.fields import Size

MOST_PIXEL_BYTES = 8  # 16-bit RGBA, not compressed
SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


class FileSource(Source):
    def __init__(
        self, name: str, paths: list[str], labels: Iterable[str], request: Request
    ) -> None:
        self.name, self.paths, self.labels = name, paths, label_array(labels)
        self.most_pixels = request.settings.max_pixels
        self.home = ""  # what relative paths start from, if not the working folder

    def id(self, row: int) -> str:
        return as_text(self.paths[row])

    def read(self, rows: Array, size: Size) -> Iterator[Array]:
        from hybridnet_cli.images.codecs.pillow import decode

        for row in rows:
            image = decode(self.id(row), self._content(row), size, self.most_pixels)
            yield require_finite(image[None], [self.id(row)])

    def digests(self, rows: Array) -> list[bytes]:
        return [digest(self._content(row)) for row in rows]

    def detached(self, rows: Array) -> "FileSource":
        twin = copy(self)
        twin.paths, twin.labels = [self.paths[row] for row in rows], self.labels[rows]
        twin.columns = {}
        twin.home = os.getcwd()
        return twin

    def _content(self, row: int) -> bytes:
        try:
            return self._fetch(self.paths[row])
        except (
            OSError,
            EOFError,
            ValueError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            reason = getattr(error, "strerror", None) or error
            raise UnreadableImage(self.id(row), f"it cannot be read ({reason})") from None

    def _fetch(self, path: str) -> bytes:
        with open(os.path.join(self.home, path) if self.home else path, "rb", buffering=0) as file:
            return file.readall()


class ZipSource(FileSource):
    member: Callable[[str], bytes]  # the content of a file in the archive

    def detached(self, rows: Array) -> FileSource:
        twin, skip = super().detached(rows), len(self.name) + 1
        assert isinstance(twin, ZipSource)
        twin.member = {self.paths[row][skip:]: self._content(row) for row in rows}.__getitem__
        return twin

    def _fetch(self, path: str) -> bytes:
        return self.member(path[len(self.name) + 1 :])


def open_files(name: str, paths: list[str], request: Request) -> FileSource:
    """Loose files. Each takes the name of its folder as its label."""
    labels = (os.path.basename(os.path.dirname(os.path.abspath(path))) for path in paths)
    return FileSource(name, paths, labels, request)


def images_among(name: object, paths: Iterable[str]) -> list[str]:
    """Drops the files that systems leave behind in silence, and other files with a note."""
    images, others = list[str](), list[str]()
    for path in paths:
        if not _is_stray(os.path.basename(path)) and "__MACOSX/" not in path:
            (images if is_image(path) else others).append(path)
    if others:
        first = as_text(min(others))
        log.info(f"{name}: passed over files that are not images: {len(others):,}, such as {first}")
    return images


def open_folder(path: Path, request: Request) -> FileSource:
    return _classified(FileSource, path, _walk(str(path), "", ()), request)


def open_zip(path: Path, request: Request) -> FileSource:
    archive = zipfile.ZipFile(path)
    names = [
        n for n in archive.namelist() if not any(map(_is_stray, n.split("/"))) and n[-1:] != "/"
    ]
    source = _classified(ZipSource, path, names, request)
    assert isinstance(source, ZipSource)

    def member(name: str) -> bytes:
        if (
            size := archive.getinfo(name).file_size
        ) > MOST_PIXEL_BYTES * source.most_pixels + 2**24:
            raise ValueError(f"it would unpack to {size:,} bytes, more than --max-pixels allows")
        with archive.open(name) as file:
            return file.read(size)  # Without a size, a false header would not bound the memory.

    source.member = member
    return source


def _is_stray(name: str) -> bool:
    return (name.startswith(".") and name != ".") or name.lower() in SYSTEM_NAMES


def _walk(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
    """Paths below a folder, through links, but not round a loop of them."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield prefix + entry.name
            elif not _is_stray(entry.name):
                yield from _walk(entry.path, f"{prefix}{entry.name}/", (*above, real))


def _classified(
    kind: type[FileSource], root: Path, names: Iterable[str], request: Request
) -> FileSource:
    """Label each file by its top folder, once wrapping folders and the split are set aside."""
    found = sorted(images_among(root, names), key=natural_key)
    skip = _wrapping(found, 0)
    by_folder = _splits({_top(name, skip) for name in found})
    splits = set(by_folder.values())
    if split := request.split_of(root, splits):
        found = [name for name in found if by_folder.get(_top(name, skip)) == split]
        skip = _wrapping(found, skip + len(_top(found[0], skip)) + 1)
    paths = [os.path.join(root, name) for name in found]
    source = kind(str(root), paths, (_top(name, skip) for name in found), request)
    source.splits = splits
    return source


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
