"""What all our files share: the header, groups of parameters, strings and labels."""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np

from hybridnet_cli.data import fingerprints
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, Parameters, batches

File: TypeAlias = h5py.File

FORMAT = "hybridnet"
FORMAT_VERSION = 3
KINDS = {
    "filters": "a filters file (from learn-filters)",
    "encoder": "an encoder (from train-encoder)",
    "features": "a feature store (from extract)",
    "model": "a model (from run or a train command)",
    "predictions": "a predictions file (from classify)",
    "survey": "a survey of images (from audit or suggest)",
    "part": "a part of an unfinished feature store",
    "checkpoint": "a checkpoint of unfinished training",
}
STRINGS_AT_ONCE = 2**14
HEADER_TEXTS = "kind", "settings", "parents", "fingerprint"
KEPT_IN = "kept_in"  # In version 2, it may name the file that has an extractor's arrays.


@dataclass(frozen=True)
class Header:
    kind: str
    settings: dict[str, Any]
    parents: dict[str, Any]  # the fingerprints of what the file was made from
    fingerprint: str = ""

    def same_recipe(self, other: "Header") -> bool:
        """A setting of None is one that was not given, and so is one that is absent."""
        return self._recipe() == other._recipe()

    def _recipe(self) -> str:
        given = {name: value for name, value in self.settings.items() if value is not None}
        return fingerprints.canonical([self.kind, given, self.parents])

    def attributes(self) -> dict[str, Any]:
        """The root attributes of a file with this header."""
        settings, parents = map(fingerprints.canonical, (self.settings, self.parents))
        texts = self.kind, settings, parents, self.fingerprint
        attributes: dict[str, Any] = {"format": FORMAT, "crc32": checksum(texts)}
        attributes |= {"format_version": FORMAT_VERSION, "algorithms": fingerprints.ALGORITHMS}
        attributes.update(zip(HEADER_TEXTS, texts, strict=True))
        return attributes if _expected.get() is None else attributes | {"written_by": "run"}


# Within `guarding`, the fingerprint of each file that the job relies on.
_expected: ContextVar[dict[Path, str] | None] = ContextVar("expected", default=None)


@contextmanager
def guarding() -> Iterator[None]:
    """Within the block, refuse to open a file that has changed since it was written or kept.

    At its end, all such files are checked. Those that are written are marked as `run`'s.
    """
    token = _expected.set(expected := dict[Path, str]())
    try:
        yield
        for path in expected:
            open_file(path).close()
    finally:
        _expected.reset(token)


def expect(path: Path, fingerprint: str) -> None:
    """Tell `guarding` that this job relies on the file as it is now."""
    if (expected := _expected.get()) is not None:
        expected[path] = fingerprint


@contextmanager
def reporting_damage(path: Path | str, key: str = "") -> Iterator[None]:
    """Turn a failure to read one of our files into a message."""
    try:
        yield
    except HybridNetError:
        raise
    except Exception as error:  # h5py raises many kinds for damaged metadata.
        where = f" at {key}" if key else ""
        message = f"{path}: the file is damaged{where} ({error}); make it again, with --force"
        raise HybridNetError(message) from None


def require_fingerprint(path: Path | str, key: str, computed: str, stored: object) -> None:
    with reporting_damage(path, key):
        if computed != stored:
            raise ValueError("it does not match its fingerprint")


def _read_only(path: Path) -> h5py.File:
    """Files are never changed in place, so no lock is taken: locks fail on shared file systems.

    With the usual driver, HDF5 would refuse a file that the caller has open with a lock.
    """
    return h5py.File(path, "r", "stdio", locking=False)


def open_file(path: Path, *kinds: str) -> h5py.File:
    """Open one of our files, which must be of one of `kinds` if any are given."""
    wanted = " or ".join(KINDS[kind] for kind in kinds) or "a hybridnet file"
    if not path.exists():
        raise HybridNetError(f"{path}: there is no such file")
    if not h5py.is_hdf5(path):
        raise HybridNetError(f"{path}: this is not an HDF5 file; expected {wanted}")
    with reporting_damage(path):
        file = _read_only(path)
        if not _is_ours(file):
            raise HybridNetError(f"{path}: hybridnet did not write this file; expected {wanted}")
        if (version := version_of(file)) > FORMAT_VERSION:
            raise HybridNetError(
                f"{path}: the file has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade hybridnet"
            )
    header = read_header(file)
    if kinds and header.kind not in kinds:
        raise HybridNetError(f"{path}: this is {KINDS[header.kind]}; expected {wanted}")
    if header.kind == "model":  # Models are passed around, so they may come from anyone.
        with reporting_damage(path):
            if name := file.visit_links(lambda name: name if _leads_out(file, name) else None):
                raise ValueError(f"{name} points to another file")
    if (_expected.get() or {}).get(path, header.fingerprint) != header.fingerprint:
        raise HybridNetError(
            f"{path}: another job replaced it during this run; give each run its own --workdir"
        )
    return file


def open_with_extractor(path: Path) -> h5py.File:
    """Open a file that holds an extractor."""
    file = open_file(path, "filters", "encoder", "features", "model")
    if "extractor" not in file and "shard" in read_header(file).settings:
        raise HybridNetError(f"{path}: of a set of shards, only shard 0 carries the extractor")
    return file


def _leads_out(file: h5py.File, name: str) -> bool:
    """Whether reading it could open another path, which may be on a network."""
    if not isinstance(file.get(name, getlink=True), h5py.HardLink):
        return True
    return isinstance(item := file[name], h5py.Dataset) and bool(item.is_virtual or item.external)


def _is_ours(file: h5py.File) -> bool:
    return str(file.attrs.get("format")) == FORMAT


def kind_of(path: Path) -> str | None:
    """The kind of one of our files, or None for any other path."""
    if not path.is_file() or not h5py.is_hdf5(path):
        return None
    with reporting_damage(path), _read_only(path) as file:
        return read_header(file).kind if _is_ours(file) else None


def read_header(file: h5py.File) -> Header:
    with reporting_damage(file.filename, "its header"):
        kind, settings, parents, fingerprint = texts = [file.attrs[name] for name in HEADER_TEXTS]
        if kind not in KINDS or (version_of(file) > 1 and file.attrs["crc32"] != checksum(texts)):
            raise ValueError("it fails its checksum")
        return Header(kind, json.loads(settings), json.loads(parents), fingerprint)


def version_of(file: h5py.File) -> int:
    return int(file.attrs["format_version"])


def is_work_file(file: h5py.File) -> bool:
    """Whether a command wrote it in a work folder, under a name that the user did not choose."""
    return str(file.attrs.get("written_by")) == "run" or str(file.attrs.get("kind")) == "survey"


def has_current_algorithms(file: h5py.File) -> bool:
    """Whether this release would compute the same from the same inputs."""
    return bool(file.attrs.get("algorithms") == fingerprints.ALGORITHMS)


def read_array(file: h5py.File, name: str) -> Array:
    with reporting_damage(file.filename, name):
        return np.asarray(file[name][()])


def read_settings(file: h5py.File, name: str) -> dict[str, Any]:
    with reporting_damage(file.filename, name):
        return json.loads(file[name].attrs["settings"])


def read_parameters(file: h5py.File, name: str) -> Parameters:
    """A group's settings and arrays, checked against its fingerprint."""
    keys: list[str] = []
    with reporting_damage(file.filename, name):
        file[name].visit(keys.append)
        keys = [key for key in keys if isinstance(file[name][key], h5py.Dataset)]
        stored, kept_in = file[name].attrs["fingerprint"], file[name].attrs.get(KEPT_IN)
    if kept_in:
        return _from_neighbour(Path(file.filename), kept_in, stored)
    arrays = {key: read_array(file, f"{name}/{key}") for key in keys}
    parameters = Parameters(read_settings(file, name), arrays)
    require_fingerprint(file.filename, name, fingerprints.of_parameters(parameters), stored)
    if name == "extractor":
        require_fingerprint(file.filename, "its header", stored, extractor_fingerprint(file))
    return parameters


def _from_neighbour(store: Path, name: str, fingerprint: str) -> Parameters:
    """A store's extractor, from the file that it names or from any other in its folder."""
    folder = store.resolve().parent
    for path in folder / Path(name).name, *sorted(folder.glob("*.h5")):
        with suppress(HybridNetError), open_with_extractor(path) as file:
            attributes = file["extractor"].attrs if "extractor" in file else {}
            if attributes.get("fingerprint") == fingerprint and KEPT_IN not in attributes:
                return read_parameters(file, "extractor")
    raise HybridNetError(
        f"{store}: its pretrained weights were in {name}, in the same folder, which is now "
        "missing, changed or damaged; put that file or a model made with it there, or extract again"
    )


def read_model_parts(file: h5py.File) -> tuple[Parameters, Parameters, list[str]]:
    """A model's extractor, head and classes, checked against its fingerprint."""
    extractor, head = read_parameters(file, "extractor"), read_parameters(file, "head")
    classes = read_strings(file, "classes")
    parts = extractor_fingerprint(file), file["head"].attrs["fingerprint"]
    computed = fingerprints.of_model(*parts, classes)
    require_fingerprint(file.filename, "its header", computed, read_header(file).fingerprint)
    return extractor, head, classes


def extractor_fingerprint(file: h5py.File) -> str:
    """The fingerprint of the extractor that a file is, contains or was made with."""
    header = read_header(file)
    return header.parents.get("extractor", header.fingerprint)


def read_strings(file: h5py.File, name: str) -> list[str]:
    with reporting_damage(file.filename, name):
        dataset = file[name]
        strings = list(map(bytes.decode, dataset[()].tolist()))
        if dataset.attrs["crc32"] != checksum(strings):
            raise ValueError("it fails its checksum")
        return strings


def checksum(strings: Sequence[str]) -> int:
    """HDF5's own checksum does not reach strings."""
    total = 0
    for batch in batches(len(strings), STRINGS_AT_ONCE):
        total = zlib.crc32("\0".join([*strings[batch], ""]).encode(), total)
    return total


def read_labels(file: h5py.File, count: int, table: str = "classes") -> Array:
    """Labels as str objects; the empty string where there is none."""
    if "labels" not in file:
        return np.full(count, "", object)
    with reporting_damage(file.filename, "labels"):
        return np.array([*read_strings(file, table), ""], object)[read_array(file, "labels")]


def read_optional_strings(file: h5py.File, name: str) -> list[str] | None:
    return read_strings(file, name) if name in file else None
