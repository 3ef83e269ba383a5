"""Feature stores: reading one or several as rows, and writing one."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.groups import join_names
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.store import chunks, files
from hybridnet_cli.store.shards import Shard, in_order, shard_setting
from hybridnet_cli.store.writing import Content, EncodedRows, label_contents, write_file

# Separate commands name a DICOM patient differently, since no file may keep the header's value.
PATIENT, UNLINKED = "PatientID", "patients that separate commands could not link"
MOST_OPEN = 128  # Files; there may be more shards than a process may have open.


def store_header(
    samples: Samples, extractor: str, layout: Layout, shard: Shard | None = None
) -> files.Header:
    """Return the header of a store of these samples. `extractor` is a fingerprint."""
    settings = {"layout": layout.describe()} | shard_setting(shard)
    settings |= grouping_setting(samples.grouped_by)
    parents = {"extractor": extractor}
    return files.Header("features", settings, parents, samples.fingerprint(extractor))


def grouping_setting(grouped_by: Sequence[str]) -> dict[str, Any]:
    return {"grouped_by": list(grouped_by)} if grouped_by else {}


def grouping_of(paths: Sequence[Path], headers: Sequence[files.Header]) -> tuple[str, ...]:
    """What the groups of all these files come from. The shards of a set must agree on it."""
    kinds = [tuple(header.settings.get("grouped_by", ())) for header in headers]
    by_set: dict[object, tuple[str, ...]] = {}
    for path, header, of_file in zip(paths, headers, kinds, strict=True):
        shard = Shard.of(header)
        if by_set.setdefault(shard.listing if shard else path, of_file) != of_file:
            raise HybridNetError(
                f"{path}: it is grouped unlike the other shards; make all with the same --groups "
                "or --group-pattern"
            )
    shared = tuple(kind for kind in kinds[0] if all(kind in of_file for of_file in kinds))
    apart = sum(PATIENT in of_set for of_set in by_set.values()) > 1
    return (*shared, UNLINKED) if apart or any(UNLINKED in kind for kind in kinds) else shared


def write_store(
    path: Path,
    header: files.Header,
    samples: Samples,
    rows: Iterable[bytes],
    extractor: Parameters | None,
) -> None:
    """Write encoded rows, with the extractor that made them."""
    contents: dict[str, Content | None] = {
        "extractor": extractor,
        "ids": samples.ids(),
        "digests": samples.digests(),
        **label_contents(samples.labels),
        "groups": None if samples.groups is None else samples.groups.tolist(),
        "skipped/ids": list(samples.skipped) or None,
        "skipped/reasons": list(samples.skipped.values()) or None,
    }
    write_file(path, header, contents, EncodedRows(len(samples.digests()), _layout(header), rows))


def _check_contents(file: h5py.File, header: files.Header) -> None:
    """Refuse a store whose labels, images or layout are not those that it was written with."""
    count, extractor = len(file["features"]), header.parents["extractor"]
    digests, labels = files.read_array(file, "digests"), files.read_labels(file, count)
    groups = files.read_optional_strings(file, "groups")
    computed = fingerprints.of_images(digests, labels, extractor, groups)
    files.require_fingerprint(file.filename, "labels or digests", computed, header.fingerprint)
    if not count == len(digests) == len(file["ids"]):
        raise ValueError("it has not one row for each image")
    # Version 1 has no checksum of the header.
    if files.version_of(file) == 1 and "extractor" in file:
        layout = files.read_settings(file, "extractor")["layout"]
        if Layout.restore(layout) != _layout(header):
            raise ValueError("its layout is not its extractor's")


def _layout(header: files.Header) -> Layout:
    return Layout.restore(header.settings["layout"])


class Store(AbstractContextManager["Store"]):
    """One or more stores from the same extractor, read as one. Shards fall into their order."""

    def __init__(self, paths: Sequence[Path], whole: bool = True) -> None:
        """With `whole`, an incomplete set of shards is refused."""
        self.name = str(paths[0]) + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
        headers, counts = [], []
        for path in paths:
            file = files.open_file(path, "features")
            with file, files.reporting_damage(path, "features"):
                headers.append(files.read_header(file))
                self.layout = _layout(headers[-1])
                counts.append(len(file["features"]))
                _check_contents(file, headers[-1])
        extractors = [header.parents["extractor"] for header in headers]
        self.extractor = max(dict.fromkeys(extractors), key=extractors.count)  # the commonest
        example = paths[extractors.index(self.extractor)]
        for path, fingerprint in zip(paths, extractors, strict=True):
            require_extractor(path, fingerprint, example, self.extractor)
        order = in_order(paths, headers, whole)
        self.paths, self.headers = [paths[n] for n in order], [headers[n] for n in order]
        self._starts = np.cumsum([0, *(counts[n] for n in order)])

    @cached_property
    def _opened(self) -> Any:
        return lru_cache(MOST_OPEN)(self._open)

    def _open(self, number: int) -> tuple[h5py.File, chunks.RowReader]:
        file = files.open_file(self.paths[number], "features")
        if files.read_header(file) != self.headers[number]:
            raise HybridNetError(f"{file.filename}: it was replaced while it was being read")
        with files.reporting_damage(file.filename, "features"):
            return file, chunks.RowReader(file, self.layout)

    def __getstate__(self) -> dict[str, Any]:
        """Another process opens the files anew."""
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    def __exit__(self, *_: object) -> None:
        self._opened.cache_clear()

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def first_file(self) -> h5py.File:
        """The first file, which in a whole store has the extractor."""
        return self._opened(0)[0]

    def _files(self) -> Iterable[h5py.File]:
        return (self._opened(number)[0] for number in range(len(self.paths)))

    def ids(self) -> list[str]:
        return [name for file in self._files() for name in files.read_strings(file, "ids")]

    def labels(self) -> Array:
        return np.concatenate([files.read_labels(f, len(f["features"])) for f in self._files()])

    def groups(self) -> Array | None:
        parts = [files.read_optional_strings(file, "groups") for file in self._files()]
        return join_names(parts, np.diff(self._starts))

    def digests(self) -> Array:
        return np.concatenate([files.read_array(file, "digests") for file in self._files()])

    def skipped(self) -> dict[str, str]:
        skipped: dict[str, str] = {}
        for file in self._files():
            if "skipped" in file:
                ids = files.read_strings(file, "skipped/ids")
                skipped.update(zip(ids, files.read_strings(file, "skipped/reasons"), strict=True))
        return skipped

    def samples(self) -> Samples:
        """Read all that the stores say about their images, apart from the features."""
        return Samples(
            name=self.name,
            labels=self.labels(),
            groups=self.groups(),
            grouped_by=grouping_of(self.paths, self.headers),
            skipped=self.skipped(),
            known_ids=np.array(self.ids(), object),
            known_digests=self.digests(),
        )

    def _places(self, rows: Array) -> Iterable[tuple[int, int]]:
        """For each row, the number of its file and its row there."""
        owners = np.searchsorted(self._starts, rows, "right") - 1
        return zip(owners.tolist(), (rows - self._starts[owners]).tolist(), strict=True)

    @contextmanager
    def _reading(self, owner: int, row: int) -> Iterator[chunks.RowReader]:
        reader = self._opened(owner)[1]
        try:
            yield reader
        except (OSError, ValueError, RuntimeError):
            with files.reporting_damage(self.paths[owner], f"row {row} of /features"):
                raise

    def encoded(self, rows: Array) -> Iterable[bytes]:
        """These rows' chunks, each checked against its checksum."""
        for owner, row in self._places(rows):
            with self._reading(owner, row) as reader:
                chunk = reader.chunk(row)
            yield chunk

    def read(self, rows: Array) -> Array:
        out = np.empty((len(rows), self.layout.size), self.layout.dtype)
        for target, (owner, row) in zip(out, self._places(rows), strict=True):
            with self._reading(owner, row) as reader:
                reader.read(row, target)
            if target.dtype.kind == "f" and not np.isfinite(target).all():
                raise HybridNetError(
                    f"{self.paths[owner]}: row {row} of /features has values that are "
                    "NaN or infinite; extract it again with --force"
                )
        return out


def require_extractor(store: Path | str, used: str, other: Path | str, wanted: str) -> None:
    """Refuse a store that was not made with the extractor of another file."""
    if used != wanted:
        raise HybridNetError(
            f"{store}: it was extracted with other filters ({used[:12]}) than those of "
            f"{other} ({wanted[:12]}); extract it again with the same --filters"
        )
