"""These functions turn the paths that a user gives into a data set of images."""

import os
from collections.abc import Callable, Iterator, Sized
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.grouping import with_named_groups
from hybridnet_cli.data.groups import with_folders_as_groups
from hybridnet_cli.data.label_kinds import with_label_kind, with_plain_numbers
from hybridnet_cli.data.listing import (
    STDIN_NAME,
    arriving_paths,
    images_among,
    open_binary,
    reporting_damage,
    sniff_decoder,
)
from hybridnet_cli.data.naming import (
    ARCHIVE_SUFFIXES,
    TABLE_SUFFIXES,
    as_text,
    first_and_count,
    is_image,
    split_named,
)
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources import binary, folders, hdf5, manifests, matlab, numpy_files
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.channels import open_files
from hybridnet_cli.data.sources.parquet import holds_images, open_parquet_files
from hybridnet_cli.data.sources.pixel_tables import open_pixel_table
from hybridnet_cli.data.tables.columns import SPLIT_COLUMN
from hybridnet_cli.data.tables.labels import LabelTable
from hybridnet_cli.data.tables.matching import ImageNames
from hybridnet_cli.data.tables.names import (
    encode_labels,
    label_array,
    labels_from_array,
    unify_spelling,
)
from hybridnet_cli.data.tables.rows import read_rows
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.paths import with_slashes
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.runtime.sampling import sample, stratified_sample
from hybridnet_cli.runtime.shell import shell_word
from hybridnet_cli.settings.fields import Paths
from hybridnet_cli.settings.sources import SourceSettings
from hybridnet_cli.settings.tasks import NUMBERS

STDIN = Path("-")

# A table lists files, and not pixels, if one of this many of its first rows and cells names a file.
SNIFFED_ROWS = 5
SNIFFED_CELLS = 100
PICKLE_START = b"\x80"


def open_images(paths: Paths, request: Request | None = None, seed: int = 0) -> Dataset:
    """List the images at these paths, with their labels and groups. None is decoded yet."""
    request = request or Request(SourceSettings())
    settings = request.settings
    sources = _open_sources(path_list(paths), request)
    images = Dataset.of(sources)
    if request.wants_labels and sources[0].reading not in ("", "class"):
        report_step(f"{sources[0].name}: read as {sources[0].reading}")

    if settings.labels:
        images = _with_labels_from_table(images, settings.labels, request)
    images = _select_split(images, request)
    images = with_label_kind(_with_one_spelling(images), settings.task)
    if images.label_kind == NUMBERS and request.wants_labels:
        images = with_plain_numbers(images)
    if request.finds_groups:
        images = with_named_groups(images, settings)
    return images[indices_within_limit(images.labels, settings.limit, seed)]


def arriving_images(request: Request) -> Iterator[Dataset]:
    """Yield the images that are named on standard input, in batches as their paths arrive."""
    for paths in arriving_paths(request.settings.null):
        yield Dataset.of([open_files(STDIN_NAME, paths, request)])


def path_list(paths: Paths) -> list[Path]:
    """Return one path or several as a list, and refuse any that does not exist."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    paths = list(paths)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise SettingsError(
            "this function takes the paths of files or folders; for arrays of images, use "
            "ImageClassifier, or `load` a model and call its methods"
        )
    listed = [Path(path) for path in paths]
    if not listed:
        raise HybridNetError("no input was given; name at least one file or folder")
    for path in listed:
        if path != STDIN and not path.exists():
            raise HybridNetError(f"{path}: there is no such file or folder{_quoting_hint(listed)}")
    return listed


def _quoting_hint(paths: list[Path]) -> str:
    """Say so if the shell seems to have split one path at its spaces."""
    joined = " ".join(map(str, paths))
    if len(paths) > 1 and os.path.exists(joined):
        return f"; put quotes around a path that has spaces: {shell_word(joined)}"
    return ""


def optional_path_list(paths: Paths | None) -> list[Path]:
    """As `path_list`, for an input that may be left out."""
    if paths is None or (isinstance(paths, Sized) and not len(paths)):
        return []
    return path_list(paths)


def indices_within_limit(labels: Array, limit: int | None, seed: int) -> Array:
    """Return the indices of the images that --limit keeps."""
    if limit is None:
        return np.arange(len(labels))
    class_indices, classes = encode_labels(labels)
    if len(classes) > limit:  # They may be numbers, each of which occurs once.
        return sample(len(labels), limit, seed)
    return stratified_sample(class_indices, limit, seed)


# Sources.


def _open_sources(paths: list[Path], request: Request) -> list[Source]:
    """Open each path as a source. Image files that follow each other make a single source."""
    sources: list[Source] = []
    for are_image_files, run in groupby(paths, _is_image_file):
        if are_image_files:
            names = list(map(with_slashes, run))
            names = images_among(first_and_count(names), names) or names
            sources.append(open_files(first_and_count(names), names, request))
        else:
            sources += [_open_source(path, request) for path in run]

    # Several folders that have no classes within them are the class folders themselves.
    if len(sources) > 1 and all(map(_is_unlabelled_folder, sources)):
        for source in sources:
            source.labels[:] = label_array([source.base_name])
    _require_same_channels(sources)
    return sources


def _require_same_channels(sources: list[Source]) -> None:
    joined = [source for source in sources if source.channel_files]
    for source in sources:
        if joined and source.channel_files != joined[0].channel_files:
            raise HybridNetError(
                f"{source.name}: its images do not have the same channels as those of "
                f"{joined[0].name}, which have a file for each of "
                f"{', '.join(joined[0].channel_files)}; give --no-join-channels if each file is an "
                "image of its own"
            )


def _is_image_file(path: Path) -> bool:
    return (is_image(path.name) or sniff_decoder(str(path)) == "dicom") and not path.is_dir()


def _is_unlabelled_folder(source: Source) -> bool:
    return os.path.isdir(source.name) and not any(source.labels)


def _open_source(path: Path, request: Request) -> Source:
    with reporting_damage(path):
        source = _open_by_kind(path, request)
    if not len(source.labels):
        raise HybridNetError(f"{path}: there are no images in it")
    return source


def _open_table(path: Path, request: Request) -> Source:
    """Open a table that either lists image files, or has an image's pixels in each row."""
    sheets = request.table(path).parts()
    rows = islice(read_rows(sheets[0]), SNIFFED_ROWS)
    cells = chain.from_iterable(row.cells[:SNIFFED_CELLS] for row in rows)
    if any(manifests.names_file(path.parent, cell) for cell in cells):
        return manifests.open_manifest(path, sheets, request)

    try:
        if len(sheets) > 1:
            raise HybridNetError(f"{path}: save each sheet of pixels as a file of its own")
        return open_pixel_table(sheets[0], request)
    except HybridNetError:
        # It may name the files without their suffixes, which only a search for them can show.
        if not manifests.names_nearby_images(path, sheets[0]):
            raise
    return manifests.open_manifest(path, sheets, request)


def _open_amat(path: Path, request: Request) -> Source:
    return open_pixel_table(request.table(path), request)


def _open_parquet(path: Path, request: Request) -> Source:
    if holds_images(str(path)):
        return open_parquet_files(path, [with_slashes(path)], open_binary, request)
    return _open_table(path, request)


OPENERS_BY_SUFFIX: dict[str, Callable[[Path, Request], Source]] = {
    **dict.fromkeys(ARCHIVE_SUFFIXES, folders.open_tree),
    ".npy": numpy_files.open_npy,
    ".npz": numpy_files.open_npz,
    ".mat": matlab.open_mat,
    ".bin": binary.open_cifar,
    ".amat": _open_amat,
    **dict.fromkeys(TABLE_SUFFIXES, _open_table),
    ".parquet": _open_parquet,
    ".h5": hdf5.open_hdf5,
    ".hdf5": hdf5.open_hdf5,
    ".hdf": hdf5.open_hdf5,
}


def _open_by_kind(path: Path, request: Request) -> Source:
    """Open a path with the reader for its kind, or refuse it if there is none."""
    if path == STDIN:
        names = list(chain.from_iterable(arriving_paths(request.settings.null)))
        return open_files(STDIN_NAME, names, request)
    if path.is_dir():
        return folders.open_tree(path, request)

    for suffix, open_source in OPENERS_BY_SUFFIX.items():
        if path.name.lower().endswith(suffix):
            return open_source(path, request)
    if binary.IDX_NAME.search(path.name):
        return binary.open_idx(path, request)

    with open(path, "rb") as file:
        first_byte = file.read(1)
    if first_byte == PICKLE_START or path.suffix.lower() in (".pkl", ".pickle"):
        raise HybridNetError(
            f"{path}: this is a Python pickle, which is never opened because it could run code. "
            "For CIFAR, download the binary version (data_batch_1.bin and so on); for other "
            "images, save them as .npz"
        )
    raise HybridNetError(
        f"{path}: images cannot be read from this kind of file; give a folder, an image, an IDX "
        f"file or a file ending in {', '.join(OPENERS_BY_SUFFIX)}"
    )


# Labels.


def read_labels(file: str, image_names: ImageNames, request: Request) -> LabelTable:
    """Read a --labels file about these images."""
    [path] = path_list(file)
    with reporting_damage(path):
        if path.suffix.lower() == ".npy":
            vector = numpy_files.read_npy(path)
        elif binary.IDX_NAME.search(path.name):
            vector = binary.read_idx(path)
        else:
            return LabelTable.read(request.table(path), image_names, request.settings)
        return LabelTable.in_order(str(path), labels_from_array(path, vector), image_names.ids)


def _with_labels_from_table(images: Dataset, file: str, request: Request) -> Dataset:
    """Give the images the labels and the columns of a --labels file.

    The table may also name the images of other splits, or of --test.
    """
    ids = images.ids()
    image_names = ImageNames(ids)
    table = read_labels(file, image_names, request)
    all_ids = [*ids, *request.other_ids]
    for source in images.sources:
        all_ids += source.other_ids
    all_names = ImageNames(all_ids) if len(all_ids) > len(ids) else image_names

    has_splits = SPLIT_COLUMN in table.columns.parsed
    rows = np.full(len(ids), -1)
    if table.is_from_app:
        rows = table.rows_below(as_text(images.sources[0].name), ids)
    if rows.max() < 0:
        rows = table.rows_for(all_names if has_splits else image_names)[: len(ids)]
    if rows.max() < 0:
        raise HybridNetError(
            f"{table.name}: it labels none of the images, such as {ids[0]}; check that it has a "
            "column with their file names"
        )
    matched = table[rows]
    if not matched.labels.any():
        raise HybridNetError(
            f"{table.name}: it names the images, but their labels are empty or have no column; "
            "fill them in, or check --label-column"
        )

    spare = table[np.setdiff1d(np.arange(len(table)), rows)]
    if len(spare) and not has_splits:
        # An image may have two rows, of which one was used.
        spare = spare.unmatched_rows(image_names)
    if len(spare):
        table.note_stray_rows(spare.unmatched_rows(all_names))

    columns = (
        with_folders_as_groups(images.columns, images.labels, matched.labels, request.settings)
        | matched.columns
    )
    return replace(images, labels=matched.labels, columns=columns, spare_labels=spare)


def _with_one_spelling(images: Dataset) -> Dataset:
    """Give each class one spelling, and tell the user if that changes any label."""
    labels = unify_spelling(images.labels)
    changed = np.flatnonzero(labels != images.labels)
    if not len(changed):
        return images
    first = changed[0]
    note(
        f"{images.name}: labels that differ only in capitals or spaces count as one class, so "
        f"for instance {images.labels[first]!r} is read as {labels[first]!r}"
    )
    return replace(images, labels=labels)


# Splits.


def _select_split(images: Dataset, request: Request) -> Dataset:
    """Keep the images of the wanted split, and record which splits all the sources have.

    Folders and files of arrays have chosen their split already. A table's column is applied here.
    """
    read_splits = images.columns.parsed.get(SPLIT_COLUMN)
    if read_splits and not any(source.splits for source in images.sources):
        splits = np.array([split_named(cell) or "" for cell in read_splits()], object)
        return _select_split_by_column(images, splits, request)

    for source in images.sources:
        if request.settings.split and not source.splits:
            raise HybridNetError(f"{source.name}: it has no splits; leave out --split")
    splits_by_source = [frozenset(source.splits) for source in images.sources]
    return replace(images, splits=frozenset.intersection(*splits_by_source))


def _select_split_by_column(images: Dataset, splits: Array, request: Request) -> Dataset:
    """Keep the images of the wanted split, and all those of a source that has no splits.

    `splits` has each image's split, or the empty string.
    """
    sources_with_splits = images.source_numbers[splits != ""]
    source_has_splits = np.isin(images.source_numbers, sources_with_splits)  # for each image
    indices = np.flatnonzero(source_has_splits)
    positions = request.indices_of_split(
        images.name, splits[indices].tolist(), images[indices].ids()
    )
    kept = np.union1d(indices[positions], np.flatnonzero(~source_has_splits))

    common_splits = set(splits) - {""} if source_has_splits.all() else set()
    return replace(images[kept], splits=frozenset(common_splits))
