"""dump: stores or predictions to files that other programs read."""

import re
import sys
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Unpack

import numpy as np

from hybridnet_cli.commands.job import Job, started
from hybridnet_cli.data.opening import limited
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

SUFFIXES = {".tsv": "tsv", ".csv": "csv", ".npy": "npy", ".libsvm": "libsvm", ".svm": "libsvm"}


def dump(
    inputs: Paths, out: PathLike | None = None, **settings: Unpack[DumpKeywords]
) -> Path | None:
    """Write stores as a table, libsvm or .npy, or predictions as a table.

    Without `out`, they go to standard output.
    """
    with started("dump", settings) as job:
        paths = finished_paths(inputs)
        form = job.settings(DumpSettings).format or SUFFIXES.get(
            Path(out or "").suffix.lower(), "tsv"
        )
        content = _content(job, paths, form)
        if out is None:
            if form == "npy" and sys.stdout.isatty():
                raise SettingsError("a .npy file is not for a terminal; give --out")
            sys.stdout.buffer.writelines(content)
            return None
        path = job.outputs.new_file(output_path(out, paths))
        write_bytes(path, content)
        return path


def _content(job: Job, paths: list[Path], form: str) -> Iterator[bytes]:
    if files.kind_of(paths[0]) == "predictions":
        settings = job.settings(DumpSettings)
        columns = job.settings(ColumnSettings)
        if form not in DELIMITERS or settings.only or settings.limit or settings.normalize:
            raise HybridNetError(f"{paths[0]}: predictions are dumped whole, as TSV or CSV")
        predictions, _, header = read_all_predictions(paths, complete=False)
        if columns.probabilities and predictions.probabilities is None:
            raise HybridNetError(
                f"{paths[0]}: it has no probabilities; classify --probabilities says why"
            )
        with_reasons = RejectSettings.pick(header.settings).asks_to_reject
        tables = prediction_lines([predictions], columns, with_reasons, DELIMITERS[form])
        yield from map(str.encode, tables)
        return
    with Store(paths, whole=False) as store:
        table = _Table(job, store)
        if form in DELIMITERS:
            yield from table.delimited(DELIMITERS[form])
        else:
            yield from table.libsvm() if form == "libsvm" else table.npy()


class _Table:
    """The chosen rows of a store, in each format."""

    def __init__(self, job: Job, store: Store) -> None:
        settings, labels = job.settings(DumpSettings), store.labels()
        self.store, self.only = store, settings.only
        self.rows = limited(labels, settings.limit, job.seed)
        self.texts = {"ids": np.array(store.ids(), object)[self.rows], "labels": labels[self.rows]}
        self.normalized = settings.normalize

    def _features(self) -> Iterator[Array]:
        layout = self.store.layout
        for _, batch in map_batches(self.store.read, self.rows, batch_size_for(layout), "dumping"):
            yield from layout.normalize(batch) if self.normalized else batch

    def delimited(self, delimiter: str) -> Iterator[bytes]:
        texts = {name: cells for name, cells in self.texts.items() if self.only in (None, name)}
        width = self.store.layout.size if self.only in (None, "features") else 0
        header = [name[:-1] for name in texts] + [f"f{column}" for column in range(width)]
        yield (delimiter.join(header) + "\n").encode()
        features = self._features()
        for place in range(len(self.rows)):
            cells = [as_cell(column[place]) for column in texts.values()]
            quoted = [table_line(cells, delimiter)] if cells else []
            numbers = _numbers(next(features)) if width else []
            yield (delimiter.join(quoted + numbers) + "\n").encode()

    def libsvm(self) -> Iterator[bytes]:
        """Classes that are all whole numbers stay; else each is its index. No label is −1."""
        if self.only:
            raise SettingsError("libsvm has labels and features in every line; leave out --only")
        codes, classes = encode_labels(self.store.labels())
        whole = all(re.fullmatch("0|-?[1-9][0-9]{0,8}", name) for name in classes)
        names = [*(classes if whole else range(len(classes))), -1]
        for code, row in zip(codes[self.rows], self._features(), strict=True):
            columns = np.flatnonzero(row)
            pairs = map(" {}:{}".format, (columns + 1).tolist(), _numbers(row[columns]))
            yield f"{names[code]}{''.join(pairs)}\n".encode()

    def npy(self) -> Iterator[bytes]:
        start = BytesIO()
        if self.only in self.texts:
            np.save(start, self.texts[self.only].astype(str))
            yield start.getvalue()
            return
        dtype = np.dtype("float32" if self.normalized else self.store.layout.dtype)
        shape = len(self.rows), self.store.layout.size
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(start, header)
        yield start.getvalue()
        yield from (row.tobytes() for row in self._features())


def _numbers(values: Array) -> list[str]:
    """Each as the shortest text that reads back the same."""
    distinct, places = np.unique(values, return_inverse=True)
    return distinct.astype(str).astype(object)[places].tolist()
