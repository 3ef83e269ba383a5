"""From the paths that a user gives to a set of images."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.grouping import with_named_groups
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.listing import STDIN_NAME, arriving_paths, images_among, sniff_decoder
from hybridnet_cli.data.naming import TABLE_SUFFIXES, first_and_count, is_image, split_named
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources import binary, folders, hdf5, manifests, matlab, numpy_files
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.files import open_files
from hybridnet_cli.data.sources.pixel_tables import open_pixel_table
from hybridnet_cli.data.tables.columns import SPLIT_COLUMN
from hybridnet_cli.data.tables.labels import LabelTable
from hybridnet_cli.data.tables.names import (
    encode_labels,
    label_array,
    labels_from_array,
    unify_spelling,
)
from hybridnet_cli.data.tables.rows import Table, read_rows
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.runtime.sampling import stratified_sample
from hybridnet_cli.settings.fields import Paths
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


def open_images(paths: Paths, request: Request | None = None, seed: int = 0) -> Dataset:
    """List the images at these paths, with their labels and groups. None is decoded yet."""
    request = request or Request(SourceSettings())
    sources: list[Source] = []
    for loose, group in groupby(path_list(paths), _is_image_file):
        if loose:
            names = list(map(str, group))
            names = images_among(first_and_count(names), names) or names
            sources.append(open_files(first_and_count(names), names, request))
        else:
            sources += [_open(path, request) for path in group]
    if len(sources) > 1 and all(os.path.isdir(s.name) and not any(s.labels) for s in sources):
        for source in sources:  # These are the class folders themselves.
            source.labels[:] = label_array([os.path.basename(os.path.abspath(source.name))])
    images, settings = Dataset.of(sources), request.settings
    if sources[0].reading not in ("", "class"):
        report_step(f"{sources[0].name}: read as {sources[0].reading}")
    if settings.labels:
        images = _labelled_by_table(images, settings.labels, request)
    images = _wanted_split(images, request)
    labels = unify_spelling(images.labels)
    if len(respelt := np.flatnonzero(labels != images.labels)):
        old, new = images.labels[respelt[0]], labels[respelt[0]]
        note(f"{images.name}: spellings such as {old!r} are taken for {new!r}")
        images = replace(images, labels=labels)
    if request.finds_groups:
        images = with_named_groups(images, settings)
    return images[limited(images.labels, settings.limit, seed)]


def arriving_images(request: Request) -> Iterator[Dataset]:
    """The images named on standard input, in batches as their paths arrive."""
    for paths in arriving_paths(request.settings.null):
        yield Dataset.of([open_files(STDIN_NAME, paths, request)])


def limited(labels: Array, limit: int | None, seed: int) -> Array:
    """The rows that --limit keeps."""
    if limit is None:
        return np.arange(len(labels))
    return stratified_sample(encode_labels(labels)[0], limit, seed)


def _is_image_file(path: Path) -> bool:
    return (is_image(path.name) or sniff_decoder(str(path)) == "dicom") and not path.is_dir()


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


def read_labels(file: str, ids: Sequence[str], settings: SourceSettings) -> LabelTable:
    """A --labels file about these images."""
    [path] = path_list(file)
    with _reporting_damage(path):
        if path.suffix.lower() == ".npy":
            vector = numpy_files.read_npy(path)
        elif binary.IDX_NAME.search(path.name):
            vector = binary.read_idx(path)
        else:
            return LabelTable.read(Table(str(path)), ids, settings)
        return LabelTable.in_order(str(path), labels_from_array(path, vector), ids)


def _labelled_by_table(images: Dataset, file: str, request: Request) -> Dataset:
    """The table may also name the images of other splits, or of --test."""
    table = read_labels(file, ids := images.ids(), request.settings)
    others = [*request.other_ids, *(name for s in images.sources for name in s.other_ids)]
    rows = table.rows_for(ids + others if SPLIT_COLUMN in table.columns.tidied else ids)[: len(ids)]
    if rows.max() < 0:
        raise HybridNetError(f"{table.name}: it labels none of the images, such as {ids[0]}")
    if not (matched := table[rows]).labels.any():
        raise HybridNetError(
            f"{table.name}: it names the images, but their labels are empty or have no column; "
            "fill them in, or check --label-column"
        )
    spare = table[np.setdiff1d(np.arange(len(table)), rows)]
    if SPLIT_COLUMN not in table.columns.tidied and len(spare):
        spare = spare.unmatched_rows(ids)  # A row may be there twice.
    if len(spare) and len(stray := spare.unmatched_rows(ids + others)):
        note(
            f"{table.name}: {len(stray):,} of its {len(table):,} rows name none of the images, "
            f"such as {stray.images[0]!r}; if they should, check their names and the folder"
        )
    columns, subfolders = images.columns, images.columns.tidied.get("folder")
    many_folders = len(set(images.labels)) > 2 * len(set(matched.labels))
    if subfolders and many_folders and not subfolders().any():
        columns |= Columns({"folder": images.labels.copy})  # No classes, so perhaps patients.
    columns |= matched.columns
    return replace(images, labels=matched.labels, columns=columns, spare_labels=spare)


def _wanted_split(images: Dataset, request: Request) -> Dataset:
    """Folders and files of arrays have chosen their split. A table's column is applied here."""
    splits = set.intersection(*(set(source.splits) for source in images.sources))
    column = images.columns.tidied.get(SPLIT_COLUMN)
    if column and not any(source.splits for source in images.sources):
        names = np.array([split_named(name) or "" for name in column()], object)
        divided = np.isin(images.source_numbers, images.source_numbers[names != ""])
        rows = np.flatnonzero(divided)
        splits, ids = set(names) - {""}, images[rows].ids()
        wanted = rows[request.rows_of_split(images.name, names[rows].tolist(), ids)]
        images = images[np.union1d(wanted, np.flatnonzero(~divided))]
        splits = splits if divided.all() else set()
    elif request.settings.split and (whole := [s for s in images.sources if not s.splits]):
        raise HybridNetError(f"{whole[0].name}: it has no splits; leave out --split")
    return replace(images, splits=frozenset(splits))


def _open(path: Path, request: Request) -> Source:
    with _reporting_damage(path):
        source = _open_by_kind(path, request)
    if not len(source.labels):
        raise HybridNetError(f"{path}: there are no images in it")
    return source


def _open_table(path: Path, request: Request) -> Source:
    rows = islice(read_rows(Table(str(path))), 5)
    named = any(manifests.names_file(path.parent, cell) for row in rows for cell in row.cells[:100])
    return (manifests.open_manifest if named else open_pixel_table)(path, request)


BY_SUFFIX: dict[str, Callable[[Path, Request], Source]] = {
    ".zip": folders.open_zip,
    ".npy": numpy_files.open_npy,
    ".npz": numpy_files.open_npz,
    ".mat": matlab.open_mat,
    ".bin": binary.open_cifar,
    ".amat": open_pixel_table,
    **dict.fromkeys(TABLE_SUFFIXES, _open_table),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), hdf5.open_hdf5),
}


def _open_by_kind(path: Path, request: Request) -> Source:
    if path == STDIN:
        arrived = chain.from_iterable(arriving_paths(request.settings.null))
        return open_files(STDIN_NAME, list(arrived), request)
    if path.is_dir():
        return folders.open_folder(path, request)
    if opener := BY_SUFFIX.get(path.suffix.lower()):
        return opener(path, request)
    if binary.IDX_NAME.search(path.name):
        return binary.open_idx(path, request)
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
