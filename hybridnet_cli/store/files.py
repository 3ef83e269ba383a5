"""What all our files share: the header, groups of parameters, strings and labels."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np

from hybridnet_cli.arrays import Array, Parameters, batches
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.sampling import encode_labels
from hybridnet_cli.store import fingerprints
from hybridnet_cli.store.atomic import atomically

File: TypeAlias = h5py.File

FORMAT = "hybridnet"
FORMAT_VERSION = 1
KINDS = {
    "filters": "a filters file (from learn-filters)",
    "encoder": "an encoder (from train-encoder)",
    "features": "a feature store (from extract)",
    "model": "a model (from a train command)",
    "predictions": "a predictions file (from classify)",
    "part": "a part of an unfinished feature store",
    "checkpoint": "a checkpoint of unfinished training",
}
STRINGS_AT_ONCE = 2**14


@dataclass(frozen=True)
class Header:
    kind: str
    settings: dict[str, Any]
    parents: dict[str, Any]  # the fingerprints of what the file was made from
    fingerprint: str = ""

    def same_recipe(self, other: "Header") -> bool:
        mine, theirs = ([each.kind, each.settings, each.parents] for each in (self, other))
        return fingerprints.canonical(mine) == fingerprints.canonical(theirs)


@contextmanager
def creating(path: Path, header: Header) -> Iterator[h5py.File]:
    """A new file that appears at `path` only once it is whole."""
    with atomically(path) as draft, h5py.File(draft, "x", locking=False) as file:
        file.attrs.update(
            format=FORMAT,
            format_version=FORMAT_VERSION,
            kind=header.kind,
            settings=fingerprints.canonical(header.settings),
            parents=fingerprints.canonical(header.parents),
            fingerprint=header.fingerprint,
        )
        yield file


@contextmanager
def blaming(path: Path | str, key: str = "") -> Iterator[None]:
    """Turn a failure to read one of our files into a message."""
    try:
        yield
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        where = f" at {key}" if key else ""
        raise HybridNetError(
            f"{path}: the file is damaged{where} ({error}); make it again, with --force"
        ) from None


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
    with blaming(path):
        file = _read_only(path)
        if not _is_ours(file):
            raise HybridNetError(f"{path}: hybridnet did not write this file; expected {wanted}")
        if (version := file.attrs["format_version"]) > FORMAT_VERSION:
            raise HybridNetError(
                f"{path}: the file has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade hybridnet"
            )
        if kinds and (kind := file.attrs["kind"]) not in kinds:
            raise HybridNetError(f"{path}: this is {KINDS.get(kind, kind)}; expected {wanted}")
    return file


def open_carrier(path: Path) -> h5py.File:
    """Open a file that holds an extractor."""
    file = open_file(path, "filters", "encoder", "features", "model")
    if "extractor" not in file and "shard" in read_header(file).settings:
        raise HybridNetError(f"{path}: of a set of shards, only shard 0 carries the extractor")
    return file


def _is_ours(file: h5py.File) -> bool:
    return str(file.attrs.get("format")) == FORMAT


def kind_of(path: Path) -> str | None:
    """The kind of one of our files, or None for any other path."""
    if not path.is_file() or not h5py.is_hdf5(path):
        return None
    with blaming(path), _read_only(path) as file:
        return file.attrs["kind"] if _is_ours(file) else None


def read_header(file: h5py.File) -> Header:
    with blaming(file.filename, "its header"):
        attrs = file.attrs
        settings, parents = json.loads(attrs["settings"]), json.loads(attrs["parents"])
        return Header(attrs["kind"], settings, parents, attrs["fingerprint"])


def write_array(group: h5py.Group, name: str, array: Array) -> None:
    checked = array.ndim > 0 and array.size > 0
    rows = max(1, min(len(array), 2**20 // array[0].nbytes)) if checked else 0
    chunks = (rows, *array.shape[1:]) if checked else None
    group.create_dataset(name, data=array, chunks=chunks, fletcher32=checked)


def read_array(file: h5py.File, name: str) -> Array:
    with blaming(file.filename, name):
        return np.asarray(file[name][()])


def write_parameters(file: h5py.File, name: str, parameters: Parameters) -> str:
    """Write a group and return its fingerprint."""
    group = file.create_group(name)
    group.attrs["settings"] = fingerprints.canonical(parameters.settings)
    group.attrs["fingerprint"] = mark = fingerprints.of_parameters(parameters)
    for key, array in parameters.arrays.items():
        write_array(group, key, array)
    return mark


def read_settings(file: h5py.File, name: str) -> dict[str, Any]:
    with blaming(file.filename, name):
        return json.loads(file[name].attrs["settings"])


def read_parameters(file: h5py.File, name: str) -> Parameters:
    keys: list[str] = []
    with blaming(file.filename, name):
        file[name].visit(keys.append)
        keys = [key for key in keys if isinstance(file[name][key], h5py.Dataset)]
    arrays = {key: read_array(file, f"{name}/{key}") for key in keys}
    return Parameters(read_settings(file, name), arrays)


def extractor_fingerprint(file: h5py.File) -> str:
    """Of the extractor that a file is, carries or was made with."""
    header = read_header(file)
    return header.parents.get("extractor", header.fingerprint)


def write_strings(file: h5py.File, name: str, strings: Sequence[str]) -> None:
    dataset = file.create_dataset(name, (len(strings),), h5py.string_dtype())
    for batch in batches(len(strings), STRINGS_AT_ONCE):
        dataset[batch] = np.array(strings[batch], object)
    dataset.attrs["crc32"] = _checksum(strings)


def read_strings(file: h5py.File, name: str) -> list[str]:
    with blaming(file.filename, name):
        dataset = file[name]
        strings = list(map(bytes.decode, dataset[()].tolist()))
        if dataset.attrs["crc32"] != _checksum(strings):
            raise ValueError("it fails its checksum")
        return strings


def _checksum(strings: Sequence[str]) -> int:
    """HDF5's own checksum does not reach strings."""
    total = 0
    for batch in batches(len(strings), STRINGS_AT_ONCE):
        total = zlib.crc32("\0".join([*strings[batch], ""]).encode(), total)
    return total


def write_labels(file: h5py.File, names: Iterable[str], table: str = "classes") -> None:
    """Write /labels as indexes into a table of classes, unless no label is known."""
    codes, classes = encode_labels(names)
    if classes:
        write_array(file, "labels", codes)
        write_strings(file, table, classes)


def read_labels(file: h5py.File, count: int, table: str = "classes") -> Array:
    """Labels as str objects; the empty string where there is none."""
    if "labels" not in file:
        return np.full(count, "", object)
    return np.array([*read_strings(file, table), ""], object)[read_array(file, "labels")]
