"""From the paths that a user gives to a set of images."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.grouping import with_named_groups
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.listing import sniffed
from hybridnet_cli.data.naming import TABLE_SUFFIXES, is_image
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources import (
    cifar,
    folders,
    hdf5,
    idx,
    manifests,
    matlab,
    numpy_files,
    stdin,
)
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.files import open_files
from hybridnet_cli.data.sources.pixel_tables import open_pixel_table
from hybridnet_cli.data.tables.delimited import Table, read_rows
from hybridnet_cli.data.tables.names import encode_labels, label_array, labels_of_array
from hybridnet_cli.data.tables.tables import read_label_table
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import stratified_sample
from hybridnet_cli.settings.keywords import Paths
from hybridnet_cli.settings.sources import SourceSettings

STDIN = Path("-")


def path_list(paths: Paths) -> list[Path]:
    listed = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(p) for p in paths]
    if not listed:
        raise HybridNetError("no input was given")
    for path in listed:
        if path != STDIN and not path.exists():
            raise HybridNetError(f"{path}: there is no such file or folder")
    return listed


def open_images(paths: Paths, request: Request, seed: int) -> Dataset:
    """List the images and their labels. None is decoded yet."""
    sources: list[Source] = []
    for loose, group in groupby(
        path_list(paths),
        lambda p: (is_image(p.name) or sniffed(str(p)) == "dicom") and not p.is_dir(),
    ):
        if loose:
            names = list(map(str, group))
            sources.append(open_files(_summary(names), names, request))
        else:
            sources += [_open(path, request) for path in group]
    if len(sources) > 1 and all(os.path.isdir(s.name) and not any(s.labels) for s in sources):
        for source in sources:  # These are the class folders themselves.
            source.labels[:] = label_array([os.path.basename(os.path.abspath(source.name))])
    images, settings = Dataset.of(sources), request.settings
    if settings.labels:
        labels, columns = read_labels(settings.labels, images.ids(), settings)
        images = replace(images, labels=labels, columns={**images.columns, **columns})
    if request.finds_groups:
        images = with_named_groups(images, settings)
    return images[limited(images.labels, settings.limit, seed)]


def arriving_images(request: Request) -> Iterator[Dataset]:
    """The images named on standard input, in batches as their paths arrive."""
    for paths in stdin.arriving_paths(request.settings.null):
        yield Dataset.of([open_files(stdin.NAME, paths, request)])


def limited(labels: Array, limit: int | None, seed: int) -> Array:
    """The rows that --limit keeps."""
    if limit is None:
        return np.arange(len(labels))
    return stratified_sample(encode_labels(labels)[0], limit, seed)


def _summary(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1:,} more" if names[1:] else "")


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (HybridNetError, MemoryError):
        raise
    except Exception as error:  # Libraries raise many kinds for a damaged file.
        where = getattr(error, "filename", None) or path
        reason = getattr(error, "strerror", None) or error
        raise HybridNetError(f"{where}: it is damaged or cannot be read ({reason})") from None


def read_labels(file: str, ids: list[str], settings: SourceSettings) -> tuple[Array, Columns]:
    """The label that a --labels file gives each image, and its other columns."""
    columns: Columns = {}
    [path] = path_list(file)
    with _reporting_damage(path):
        if path.suffix.lower() == ".npy":
            labels = labels_of_array(path, numpy_files.read_npy(path))
        elif idx.NAME.search(path.name):
            labels = labels_of_array(path, idx.read_idx(path))
        else:
            labels, columns = read_label_table(Table(str(path)), ids, settings)
    if len(labels) != len(ids):
        raise HybridNetError(f"{path}: it has {len(labels):,} labels for {len(ids):,} images")
    return labels, columns


def _open(path: Path, request: Request) -> Source:
    with _reporting_damage(path):
        source = _opener(path)(path, request)
    if not len(source.labels):
        raise HybridNetError(f"{path}: there are no images in it")
    if request.settings.split and not source.splits:
        raise HybridNetError(f"{path}: it has no splits; leave out --split")
    return source


def _open_stdin(_: Path, request: Request) -> Source:
    paths = [path for some in stdin.arriving_paths(request.settings.null) for path in some]
    return open_files(stdin.NAME, paths, request)


def _open_table(path: Path, request: Request) -> Source:
    rows = islice(read_rows(Table(str(path))), 5)
    named = any(manifests.names_file(path.parent, cell) for row in rows for cell in row.cells[:100])
    return (manifests.open_manifest if named else open_pixel_table)(path, request)


Opener = Callable[[Path, Request], Source]

BY_SUFFIX: dict[str, Opener] = {
    ".zip": folders.open_zip,
    ".npy": numpy_files.open_npy,
    ".npz": numpy_files.open_npz,
    ".mat": matlab.open_mat,
    ".bin": cifar.open_cifar,
    ".amat": open_pixel_table,
    **dict.fromkeys(TABLE_SUFFIXES, _open_table),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), hdf5.open_hdf5),
}


def _opener(path: Path) -> Opener:
    if path == STDIN:
        return _open_stdin
    if path.is_dir():
        return folders.open_folder
    if opener := BY_SUFFIX.get(path.suffix.lower()):
        return opener
    if idx.NAME.search(path.name):
        return idx.open_idx
    with open(path, "rb") as file:
        pickled = file.read(1) == b"\x80" or path.suffix.lower() in (".pkl", ".pickle")
    if pickled:
        raise HybridNetError(
            f"{path}: this is a pickle, which could run code and is never loaded; for CIFAR, "
            "download the binary version (data_batch_1.bin and so on), and else save as .npz"
        )
    raise HybridNetError(
        f"{path}: this is no source of images; give a folder, an image, an IDX file or a file "
        f"ending in {', '.join(BY_SUFFIX)}"
    )
