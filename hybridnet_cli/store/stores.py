"""A feature store holds the features of a set of images. This module reads and writes stores."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.groups import join_names
from hybridnet_cli.data.naming import first_and_count
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.thumbnails import MAX_KEPT_THUMBNAILS
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.settings.tasks import CLASSES
from hybridnet_cli.store import chunks, files
from hybridnet_cli.store.shards import Shard, order_of_shards, shard_setting
from hybridnet_cli.store.writing import (
    ChunkListener,
    CompressedFeatures,
    Content,
    label_contents,
    write_file,
)

PATIENT = "PatientID"
# Separate commands name a DICOM patient differently, since no file may keep the header's value.
# This entry of `grouped_by` marks groups in which one patient may therefore have several names.
UNLINKED_PATIENTS = "patients that separate commands could not link"
# There may be more shards than a process may have open files. Fewer means more reopening.
MAX_OPEN_FILES = 128


def store_header(
    samples: Samples, extractor: str, layout: Layout, shard: Shard | None = None
) -> files.Header:
    """Return the header of a store of these samples. `extractor` is a fingerprint."""
    settings = {"layout": layout.describe()} | shard_setting(shard)
    settings |= grouping_setting(samples.grouped_by)
    if samples.label_kind != CLASSES:
        settings["task"] = samples.label_kind
    parents = {"extractor": extractor}
    return files.Header("features", settings, parents, samples.fingerprint(extractor))


def grouping_setting(grouped_by: Sequence[str]) -> dict[str, Any]:
    """Return the entry that records the source of the groups among a header's settings."""
    return {"grouped_by": list(grouped_by)} if grouped_by else {}


def grouping_of(paths: Sequence[Path], headers: Sequence[files.Header]) -> tuple[str, ...]:
    """Return what the groups of all these files come from. The shards of a set must agree on it."""
    groupings = [tuple(header.settings.get("grouped_by", ())) for header in headers]
    grouping_by_set: dict[object, tuple[str, ...]] = {}
    for path, header, grouping in zip(paths, headers, groupings, strict=True):
        shard = Shard.of(header)
        image_set = shard.listing if shard else path
        if grouping_by_set.setdefault(image_set, grouping) != grouping:
            raise HybridNetError(
                f"{path}: its images are grouped differently from those of the other shards; make "
                "all the shards with the same --groups or --group-pattern"
            )

    shared = tuple(
        source for source in groupings[0] if all(source in grouping for grouping in groupings)
    )
    sets_with_patients = [grouping for grouping in grouping_by_set.values() if PATIENT in grouping]
    if len(sets_with_patients) > 1 or any(UNLINKED_PATIENTS in grouping for grouping in groupings):
        return (*shared, UNLINKED_PATIENTS)
    return shared


def write_store(
    path: Path,
    header: files.Header,
    samples: Samples,
    batches: Iterable[list[bytes]],
    extractor: Parameters | None,
    on_written: ChunkListener | None = None,
) -> None:
    """Write batches of the images' compressed features, with the extractor that made them."""
    contents: dict[str, Content | None] = {
        "extractor": extractor,
        "ids": samples.ids(),
        "digests": samples.digests(),
        "thumbnails": samples.known_thumbnails,
        **label_contents(samples.labels),
        "groups": None if samples.groups is None else samples.groups.tolist(),
        "skipped/ids": list(samples.skipped) or None,
        "skipped/reasons": list(samples.skipped.values()) or None,
    }
    features = CompressedFeatures(len(samples.digests()), _layout(header), batches, on_written)
    write_file(path, header, contents, features)


def _check_contents(file: h5py.File, header: files.Header) -> None:
    """Refuse a store whose labels, images or layout are not those that it was written with."""
    count = len(file["features"])
    extractor = header.parents["extractor"]
    digests = files.read_array(file, "digests")
    labels = files.read_labels(file, count)
    groups = files.read_optional_strings(file, "groups")
    computed = fingerprints.of_images(digests, labels, extractor, groups)
    files.require_fingerprint(file.filename, "labels or digests", computed, header.fingerprint)
    if not count == len(digests) == len(file["ids"]):
        raise ValueError("it does not have one row for each image")

    # Format version 1 has no checksum of the header.
    if files.version_of(file) == 1 and "extractor" in file:
        layout = files.read_settings(file, "extractor")["layout"]
        if Layout.restore(layout) != _layout(header):
            raise ValueError("the layout of its features does not match its filters")


def _layout(header: files.Header) -> Layout:
    return Layout.restore(header.settings["layout"])


class Store(AbstractContextManager["Store"]):
    """One or more stores from the same extractor, which are read as one.

    Shards are put in their order. With `complete`, a set that lacks a shard is refused.
    """

    def __init__(self, paths: Sequence[Path], complete: bool = True) -> None:
        self.name = first_and_count(list(map(str, paths)))

        headers = []
        counts = []
        for path in paths:
            file = files.open_file(path, "features")
            with file, files.reporting_damage(path, "features"):
                header = files.read_header(file)
                self.layout = _layout(header)
                headers.append(header)
                counts.append(len(file["features"]))
                _check_contents(file, header)
        self.extractor = _shared_extractor(paths, headers)  # a fingerprint

        order = order_of_shards(paths, headers, complete)
        self.paths = [paths[position] for position in order]
        self.headers = [headers[position] for position in order]
        # The index of each file's first image, and at the end the number of all the images.
        self._starts = np.cumsum([0] + [counts[position] for position in order])

    @cached_property
    def _open_cached(self) -> Any:
        """A version of `_open` that keeps the most recently used files open."""
        return lru_cache(MAX_OPEN_FILES)(self._open)

    def _open(self, file_index: int) -> tuple[h5py.File, chunks.RowReader]:
        file = files.open_file(self.paths[file_index], "features")
        if files.read_header(file) != self.headers[file_index]:
            raise HybridNetError(
                f"{file.filename}: it was replaced while it was being read; try again"
            )
        with files.reporting_damage(file.filename, "features"):
            return file, chunks.RowReader(file, self.layout)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the open files, so that another process opens them again."""
        return {name: value for name, value in vars(self).items() if name != "_open_cached"}

    def __exit__(self, *_: object) -> None:
        self._open_cached.cache_clear()

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def first_file(self) -> h5py.File:
        """The first file. In a complete store, it has the extractor."""
        file, _ = self._open_cached(0)
        return file

    def _files(self) -> Iterator[h5py.File]:
        for file_index in range(len(self.paths)):
            file, _ = self._open_cached(file_index)
            yield file

    def ids(self) -> list[str]:
        """Read the name of each image."""
        ids = []
        for file in self._files():
            ids += files.read_strings(file, "ids")
        return ids

    def labels(self) -> Array:
        """Read the label of each image, which is the empty string if it has none."""
        labels = [files.read_labels(file, len(file["features"])) for file in self._files()]
        return np.concatenate(labels)

    def groups(self) -> Array | None:
        """Read the group of each image, or return None if no file has groups."""
        groups = [files.read_optional_strings(file, "groups") for file in self._files()]
        return join_names(groups, np.diff(self._starts))

    def digests(self) -> Array:
        """Read the hash of each image's content."""
        return np.concatenate([files.read_array(file, "digests") for file in self._files()])

    def thumbnails(self) -> Array | None:
        """Read the images' thumbnails, if they are few and every file has them."""
        if len(self) >= MAX_KEPT_THUMBNAILS:
            return None
        parts = []
        for file in self._files():
            if "thumbnails" in file:
                parts.append(files.read_array(file, "thumbnails"))
            elif len(file["features"]):
                return None
        return np.concatenate(parts) if parts else None

    def skipped(self) -> dict[str, str]:
        """Read the ids of the images that were skipped, each with the reason."""
        skipped: dict[str, str] = {}
        for file in self._files():
            if "skipped" in file:
                ids = files.read_strings(file, "skipped/ids")
                reasons = files.read_strings(file, "skipped/reasons")
                skipped.update(zip(ids, reasons, strict=True))
        return skipped

    def samples(self) -> Samples:
        """Read all that the stores say about their images, apart from the features."""
        return Samples(
            name=self.name,
            labels=self.labels(),
            label_kind=self.headers[0].settings.get("task", CLASSES),
            groups=self.groups(),
            grouped_by=grouping_of(self.paths, self.headers),
            skipped=self.skipped(),
            known_ids=np.array(self.ids(), object),
            known_digests=self.digests(),
            known_thumbnails=self.thumbnails(),
        )

    def _locate(self, indices: Array) -> Iterable[tuple[int, int]]:
        """Return, for each of these images, the index of its file and its row in that file."""
        file_indices = np.searchsorted(self._starts, indices, "right") - 1
        rows = indices - self._starts[file_indices]
        return zip(file_indices.tolist(), rows.tolist(), strict=True)

    @contextmanager
    def _reading(self, file_index: int, row: int) -> Iterator[chunks.RowReader]:
        """Yield a file's reader. If the block fails, report the row as damaged."""
        _, reader = self._open_cached(file_index)
        try:
            yield reader
        except (OSError, ValueError, RuntimeError):
            with files.reporting_damage(self.paths[file_index], f"row {row} of /features"):
                raise

    def read_compressed(self, indices: Array) -> list[bytes]:
        """Read the features of these images as chunks, and check each against its checksum."""
        compressed = []
        for file_index, row in self._locate(indices):
            with self._reading(file_index, row) as reader:
                compressed.append(reader.chunk(row))
        return compressed

    def read(self, indices: Array) -> Array:
        """Read the features of these images, N×D, in the type in which they are stored."""
        features = np.empty((len(indices), self.layout.size), self.layout.dtype)
        for vector, (file_index, row) in zip(features, self._locate(indices), strict=True):
            with self._reading(file_index, row) as reader:
                reader.read(row, vector)
            if vector.dtype.kind == "f" and not np.isfinite(vector).all():
                raise HybridNetError(
                    f"{self.paths[file_index]}: row {row} of /features has values that are "
                    "NaN or infinite; extract it again with --force"
                )
        return features


def _shared_extractor(paths: Sequence[Path], headers: Sequence[files.Header]) -> str:
    """Return the fingerprint of the stores' commonest extractor, and refuse any other."""
    extractors = [header.parents["extractor"] for header in headers]
    commonest = max(dict.fromkeys(extractors), key=extractors.count)
    example = paths[extractors.index(commonest)]
    for path, extractor in zip(paths, extractors, strict=True):
        require_extractor(path, extractor, example, commonest)
    return commonest


def require_extractor(store: Path | str, used: str, other: Path | str, wanted: str) -> None:
    """Refuse a store that was not made with the extractor of another file.

    `used` is the fingerprint of the store's extractor, and `wanted` that of the other file's.
    """
    if used != wanted:
        raise HybridNetError(
            f"{store}: it was extracted with other filters ({used[:12]}) than those of "
            f"{other} ({wanted[:12]}); extract it again with the same --filters"
        )
