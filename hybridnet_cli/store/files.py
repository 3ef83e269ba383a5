"""These functions read what all our files share: the header, parameters, strings and labels."""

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
from hybridnet_cli.data.sources.hdf5 import open_read_only
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, Parameters, batches

File: TypeAlias = h5py.File

FORMAT = "hybridnet"
FORMAT_VERSION = 4
# Each kind of file, as its header names it, and as messages describe it.
KINDS = {
    "filters": "a filters file (from learn-filters)",
    "encoder": "an encoder (from train-encoder)",
    "features": "a feature store (from extract)",
    "model": "a model (from run or a train command)",
    "predictions": "a predictions file (from classify)",
    "survey": "a file of image embeddings (from audit or suggest)",
    "groups": "a record of the training images' groups (from run)",
    "part": "a part of an unfinished feature store",
    "checkpoint": "a checkpoint of unfinished training",
}
# Strings are written and summed in batches of this many. Larger ones are faster, and take memory.
STRINGS_AT_ONCE = 2**14
HEADER_TEXTS = "kind", "settings", "parents", "fingerprint"
# In format version 2, this attribute may name another file, which has the extractor's arrays.
KEPT_IN = "kept_in"


@dataclass(frozen=True)
class Header:
    """The root attributes of one of our files, which say what it is and how it was made."""

    kind: str
    settings: dict[str, Any]
    parents: dict[str, Any]  # the fingerprints of what the file was made from
    fingerprint: str = ""

    def has_same_recipe(self, other: "Header") -> bool:
        """Tell whether two headers have the same kind, settings and parents.

        A setting of None was not given, so it equals one that is absent.
        """
        return self._recipe() == other._recipe()

    def _recipe(self) -> str:
        settings = {name: value for name, value in self.settings.items() if value is not None}
        return fingerprints.canonical([self.kind, settings, self.parents])

    def attributes(self) -> dict[str, Any]:
        """Return the root attributes of a file with this header."""
        texts = {
            "kind": self.kind,
            "settings": fingerprints.canonical(self.settings),
            "parents": fingerprints.canonical(self.parents),
            "fingerprint": self.fingerprint,
        }
        attributes = {
            "format": FORMAT,
            "crc32": checksum([texts[name] for name in HEADER_TEXTS]),
            "format_version": FORMAT_VERSION,
            "algorithms": fingerprints.ALGORITHMS,
            **texts,
        }
        if _expected.get() is not None:
            attributes["written_by"] = "run"
        return attributes


# While a job guards against others, the fingerprint of each file that it relies on.
_expected: ContextVar[dict[Path, str] | None] = ContextVar("expected", default=None)


@contextmanager
def guarding_against_other_jobs() -> Iterator[None]:
    """Within the block, refuse to open a file that has changed since this job wrote or reused it.

    All such files are checked again at the end of the block. Files that are written within it are
    marked as written by `run`.
    """
    expected: dict[Path, str] = {}
    token = _expected.set(expected)
    try:
        yield
        for path in expected:
            open_file(path).close()
    finally:
        _expected.reset(token)


def expect(path: Path, fingerprint: str) -> None:
    """Record that this job relies on the file as it is now, so that a change is noticed."""
    expected = _expected.get()
    if expected is not None:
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
    """Report the file as damaged at `key` if the computed fingerprint is not the stored one."""
    with reporting_damage(path, key):
        if computed != stored:
            raise ValueError("it does not match its fingerprint")


def open_file(path: Path, *kinds: str) -> h5py.File:
    """Open one of our files, which must be of one of `kinds` if any are given."""
    wanted = " or ".join(KINDS[kind] for kind in kinds) or "a hybridnet file"
    if not path.exists():
        raise HybridNetError(f"{path}: there is no such file")
    if path.is_dir():
        raise HybridNetError(f"{path}: this is a folder; expected {wanted}, which is an .h5 file")
    if not h5py.is_hdf5(path):
        raise HybridNetError(f"{path}: this is not an HDF5 file; expected {wanted}")

    with reporting_damage(path):
        file = open_read_only(path)
        if not _is_ours(file):
            raise HybridNetError(f"{path}: hybridnet did not write this file; expected {wanted}")
        version = version_of(file)
        if version > FORMAT_VERSION:
            raise HybridNetError(
                f"{path}: the file has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade hybridnet"
            )

    header = read_header(file)
    if kinds and header.kind not in kinds:
        raise HybridNetError(f"{path}: this is {KINDS[header.kind]}; expected {wanted}")
    if header.kind == "model":  # Models are passed around, so they may come from anyone.
        _require_self_contained(path, file)
    _require_unchanged(path, header)
    return file


def _require_self_contained(path: Path, file: h5py.File) -> None:
    """Refuse a file if reading it could open another path, which may be on a network."""

    def name_if_external(name: str) -> str | None:
        if not isinstance(file.get(name, getlink=True), h5py.HardLink):
            return name
        item = file[name]
        if isinstance(item, h5py.Dataset) and (item.is_virtual or item.external):
            return name
        return None

    with reporting_damage(path):
        external = file.visit_links(name_if_external)  # It stops at the first name.
        if external:
            raise ValueError(f"{external} points to another file")


def _require_unchanged(path: Path, header: Header) -> None:
    expected = _expected.get() or {}
    if path in expected and expected[path] != header.fingerprint:
        raise HybridNetError(
            f"{path}: another job replaced it during this run; give each run its own --workdir"
        )


def open_with_extractor(path: Path) -> h5py.File:
    """Open a file that holds an extractor."""
    file = open_file(path, "filters", "encoder", "features", "model")
    if "extractor" not in file and "shard" in read_header(file).settings:
        raise HybridNetError(
            f"{path}: this is one of a set of shards, and only shard 0 carries the filters; give "
            "shard 0 instead"
        )
    return file


def _is_ours(file: h5py.File) -> bool:
    return str(file.attrs.get("format")) == FORMAT


def kind_of(path: Path) -> str | None:
    """Return the kind of one of our files, or None for any other path."""
    if not path.is_file() or not h5py.is_hdf5(path):
        return None
    with reporting_damage(path), open_read_only(path) as file:
        return read_header(file).kind if _is_ours(file) else None


def read_header(file: h5py.File) -> Header:
    """Read a file's header, and check it against its checksum. Format version 1 has none."""
    with reporting_damage(file.filename, "its header"):
        texts = [file.attrs[name] for name in HEADER_TEXTS]
        kind, settings, parents, fingerprint = texts
        if kind not in KINDS or (version_of(file) > 1 and file.attrs["crc32"] != checksum(texts)):
            raise ValueError("it fails its checksum")
        return Header(kind, json.loads(settings), json.loads(parents), fingerprint)


def version_of(file: h5py.File) -> int:
    """Return the version of a file's format."""
    return int(file.attrs["format_version"])


def is_work_file(file: h5py.File) -> bool:
    """Tell whether a command wrote the file in a work folder, under a name that no user chose."""
    return str(file.attrs.get("written_by")) == "run" or str(file.attrs.get("kind")) == "survey"


def has_current_algorithms(file: h5py.File) -> bool:
    """Tell whether this release would compute the same file from the same inputs."""
    return bool(file.attrs.get("algorithms") == fingerprints.ALGORITHMS)


def read_array(file: h5py.File, name: str) -> Array:
    """Read a whole dataset of numbers."""
    with reporting_damage(file.filename, name):
        return np.asarray(file[name][()])


def read_settings(file: h5py.File, name: str) -> dict[str, Any]:
    """Read a group's settings, without checking them against its fingerprint."""
    with reporting_damage(file.filename, name):
        return json.loads(file[name].attrs["settings"])


def read_parameters(file: h5py.File, name: str) -> Parameters:
    """Read a group's settings and arrays, and check them against its fingerprint."""
    with reporting_damage(file.filename, name):
        group = file[name]
        members: list[str] = []
        group.visit(members.append)
        array_names = [key for key in members if isinstance(group[key], h5py.Dataset)]
        fingerprint = group.attrs["fingerprint"]
        kept_in = group.attrs.get(KEPT_IN)
    if kept_in:
        return _read_extractor_beside(Path(file.filename), kept_in, fingerprint)

    arrays = {key: read_array(file, f"{name}/{key}") for key in array_names}
    parameters = Parameters(read_settings(file, name), arrays)
    require_fingerprint(file.filename, name, fingerprints.of_parameters(parameters), fingerprint)
    if name == "extractor":
        require_fingerprint(file.filename, "its header", fingerprint, extractor_fingerprint(file))
    return parameters


def _read_extractor_beside(store: Path, file_name: str, fingerprint: str) -> Parameters:
    """Read a store's extractor from the file that it names, or from any other in its folder."""
    folder = store.resolve().parent
    candidates = [folder / Path(file_name).name, *sorted(folder.glob("*.h5"))]
    for path in candidates:
        with suppress(HybridNetError), open_with_extractor(path) as file:
            attributes = file["extractor"].attrs if "extractor" in file else {}
            if attributes.get("fingerprint") == fingerprint and KEPT_IN not in attributes:
                return read_parameters(file, "extractor")
    raise HybridNetError(
        f"{store}: its pretrained weights were in {file_name}, in the same folder, which is now "
        "missing, changed or damaged; put that file or a model made with it there, or extract again"
    )


def read_model_parts(file: h5py.File) -> tuple[Parameters, Parameters, list[str]]:
    """Read a model's extractor, head and classes, and check them against its fingerprint."""
    extractor = read_parameters(file, "extractor")
    head = read_parameters(file, "head")
    classes = read_strings(file, "classes")

    head_fingerprint = file["head"].attrs["fingerprint"]
    computed = fingerprints.of_model(extractor_fingerprint(file), head_fingerprint, classes)
    require_fingerprint(file.filename, "its header", computed, read_header(file).fingerprint)
    return extractor, head, classes


def extractor_fingerprint(file: h5py.File) -> str:
    """Return the fingerprint of the extractor that a file is, contains or was made with."""
    header = read_header(file)
    return header.parents.get("extractor", header.fingerprint)


def read_strings(file: h5py.File, name: str) -> list[str]:
    """Read a dataset of strings, and check it against its checksum."""
    with reporting_damage(file.filename, name):
        dataset = file[name]
        strings = list(map(bytes.decode, dataset[()].tolist()))
        if dataset.attrs["crc32"] != checksum(strings):
            raise ValueError("it fails its checksum")
        return strings


def read_optional_strings(file: h5py.File, name: str) -> list[str] | None:
    """Read a dataset of strings, or return None if the file has none of that name."""
    return read_strings(file, name) if name in file else None


def checksum(strings: Sequence[str]) -> int:
    """Return the CRC-32 of some strings. HDF5's own checksum does not cover strings."""
    crc = 0
    for batch in batches(len(strings), STRINGS_AT_ONCE):
        text = "\0".join(strings[batch]) + "\0"
        crc = zlib.crc32(text.encode(), crc)
    return crc


def read_labels(file: h5py.File, count: int, table: str = "classes") -> Array:
    """Read the labels of `count` images as text. An image with no label gets the empty string.

    /labels has indices into the dataset of class names that `table` names, or −1 for no label.
    """
    if "labels" not in file:
        return np.full(count, "", object)
    with reporting_damage(file.filename, "labels"):
        names = np.array([*read_strings(file, table), ""], object)
        return names[read_array(file, "labels")]
