"""`dump` writes stores or predictions in formats that other programs read."""

import re
import sys
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Unpack

import numpy as np

from hybridnet_cli.commands.job import Job, started
from hybridnet_cli.data.opening import indices_within_limit
from hybridnet_cli.data.tables.cells import as_cell
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.features.vectors import batch_size_for
from hybridnet_cli.pipeline.reading import finished_paths
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.text import DELIMITERS, table_line
from hybridnet_cli.runtime.threads import map_batches
from hybridnet_cli.settings.fields import PathLike, Paths
from hybridnet_cli.settings.keywords import DumpKeywords
from hybridnet_cli.settings.results import ColumnSettings, DumpSettings, RejectSettings
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import write_bytes
from hybridnet_cli.store.outputs import output_path
from hybridnet_cli.store.predictions import read_all_predictions
from hybridnet_cli.store.stores import Store
from hybridnet_cli.tasks.tables import prediction_lines

FORMAT_OF_SUFFIX = {
    ".tsv": "tsv",
    ".csv": "csv",
    ".npy": "npy",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
}
LIBSVM_LABEL = re.compile("0|-?[1-9][0-9]{0,8}")  # a whole number that fits in 32 bits


def dump(
    inputs: Paths, out: PathLike | None = None, **settings: Unpack[DumpKeywords]
) -> Path | None:
    """Write stores as a table, libsvm or .npy, or predictions as a table.

    Without `out`, they go to standard output.
    """
    with started("dump", settings) as job:
        paths = finished_paths(inputs)
        suffix = Path(out or "").suffix.lower()
        file_format = job.settings(DumpSettings).format or FORMAT_OF_SUFFIX.get(suffix, "tsv")
        content = _content(job, paths, file_format)

        if out is None:
            if file_format == "npy" and sys.stdout.isatty():
                raise SettingsError(
                    "a .npy file cannot be shown in a terminal; name a file to write with --out"
                )
            sys.stdout.buffer.writelines(content)
            return None
        path = job.outputs.new_file(output_path(out, paths))
        write_bytes(path, content)
        return path


def _content(job: Job, paths: list[Path], file_format: str) -> Iterator[bytes]:
    """Yield the bytes of the output, a piece at a time."""
    if files.kind_of(paths[0]) == "predictions":
        yield from _predictions_table(job, paths, file_format)
        return
    with Store(paths, complete=False) as store:
        selection = _Selection(job, store)
        if file_format in DELIMITERS:
            yield from selection.as_table(DELIMITERS[file_format])
        elif file_format == "libsvm":
            yield from selection.as_libsvm()
        else:
            yield from selection.as_npy()


def _predictions_table(job: Job, paths: list[Path], file_format: str) -> Iterator[bytes]:
    settings = job.settings(DumpSettings)
    columns = job.settings(ColumnSettings)
    if file_format not in DELIMITERS or settings.only or settings.limit or settings.normalize:
        raise HybridNetError(
            f"{paths[0]}: predictions can only be dumped whole, as TSV or CSV; choose one of those "
            "formats, and leave out --only, --limit and --normalize"
        )

    predictions, _, header = read_all_predictions(paths, complete=False)
    if columns.probabilities and predictions.probabilities is None:
        raise HybridNetError(
            f"{paths[0]}: it has no probabilities; to see why, run classify with --probabilities"
        )
    with_reasons = RejectSettings.pick(header.settings).asks_to_reject
    for lines in prediction_lines([predictions], columns, with_reasons, DELIMITERS[file_format]):
        yield lines.encode()


class _Selection:
    """The images and columns of a store that the user chose, with a method for each format."""

    def __init__(self, job: Job, store: Store) -> None:
        settings = job.settings(DumpSettings)
        self.store = store
        self.only = settings.only
        self.normalize = settings.normalize

        labels = store.labels()
        self.indices = indices_within_limit(labels, settings.limit, job.seed)
        self.text_columns = {
            "ids": np.array(store.ids(), object)[self.indices],
            "labels": labels[self.indices],
        }

    def _includes(self, name: str) -> bool:
        return self.only is None or self.only == name

    def _vectors(self) -> Iterator[Array]:
        """Yield the features of one image at a time."""
        layout = self.store.layout
        batch_size = batch_size_for(layout)
        for _, features in map_batches(self.store.read, self.indices, batch_size, "dumping"):
            yield from layout.normalize(features) if self.normalize else features

    def as_table(self, delimiter: str) -> Iterator[bytes]:
        """Yield a line of titles, and then a line for each image."""
        text_columns = {
            name: column for name, column in self.text_columns.items() if self._includes(name)
        }
        feature_count = self.store.layout.size if self._includes("features") else 0
        titles = [name.removesuffix("s") for name in text_columns]
        titles += [f"f{index}" for index in range(feature_count)]
        yield (delimiter.join(titles) + "\n").encode()

        vectors = self._vectors()
        for position in range(len(self.indices)):
            pieces = []
            if text_columns:
                cells = [as_cell(column[position]) for column in text_columns.values()]
                pieces.append(table_line(cells, delimiter))
            if feature_count:
                pieces += _format_numbers(next(vectors))  # Numbers need no quotes.
            yield (delimiter.join(pieces) + "\n").encode()

    def as_libsvm(self) -> Iterator[bytes]:
        """Yield a line for each image, with its class as a number, or −1 if it has no label.

        If the names of all classes are whole numbers, they are kept. Otherwise each is its index.
        """
        if self.only:
            raise SettingsError("libsvm has labels and features in every line; leave out --only")
        class_indices, classes = encode_labels(self.store.labels())
        if not all(LIBSVM_LABEL.fullmatch(name) for name in classes):
            classes = [str(index) for index in range(len(classes))]

        for class_index, vector in zip(class_indices[self.indices], self._vectors(), strict=True):
            label = classes[class_index] if class_index >= 0 else "-1"
            nonzero = np.flatnonzero(vector)
            columns = (nonzero + 1).tolist()  # libsvm counts from 1.
            entries = map(" {}:{}".format, columns, _format_numbers(vector[nonzero]))
            yield f"{label}{''.join(entries)}\n".encode()

    def as_npy(self) -> Iterator[bytes]:
        """Yield a .npy file of the features, or of the ids or labels if only those were chosen."""
        buffer = BytesIO()
        if self.only in self.text_columns:
            np.save(buffer, self.text_columns[self.only].astype(str))
            yield buffer.getvalue()
            return

        dtype = np.dtype("float32" if self.normalize else self.store.layout.dtype)
        shape = len(self.indices), self.store.layout.size
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(buffer, header)
        yield buffer.getvalue()
        for vector in self._vectors():
            yield vector.tobytes()


def _format_numbers(values: Array) -> list[str]:
    """Write each value as the shortest text that reads back the same."""
    distinct, indices = np.unique(values, return_inverse=True)  # Each is formatted only once.
    texts = distinct.astype(str).astype(object)
    return texts[indices].tolist()
