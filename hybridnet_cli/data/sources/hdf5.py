"""Data sets in HDF5 files that other programs wrote."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, NoReturn

import h5py
import numpy as np

from hybridnet_cli.data.naming import split_named
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.containers import open_container, role_of
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array


def open_hdf5(path: Path, request: Request) -> Source:
    datasets = _datasets(path, request.settings.dataset)
    shapes = {name: dataset.shape or () for name, dataset in datasets.items()}
    return open_container(path, request, shapes, lambda name: _complete(path, datasets[name]))


def matlab_variables(path: Path) -> dict[str, Any] | None:
    """The variables of a version 7.3 file, for `read_matlab_variable`. None for an older file."""
    if not h5py.is_hdf5(path):
        return None
    return {name: dataset for name, dataset in _datasets(path).items() if not name.startswith("#")}


def read_matlab_variable(path: Path, dataset: h5py.Dataset) -> Array:
    """With MATLAB's order of axes, and with text as strings."""
    values = _complete(path, dataset)[()].T
    if h5py.check_ref_dtype(dataset.dtype):
        return np.array([read_matlab_variable(path, dataset.file[r]).item() for r in values.flat])
    if dataset.attrs.get("MATLAB_class") == b"char":
        texts = (row.astype("<u2").tobytes().decode("utf-16-le") for row in values)
        return np.array([text.rstrip() for text in texts])
    return values.astype(bool) if dataset.attrs.get("MATLAB_class") == b"logical" else values


def _datasets(path: Path, asked: Sequence[str] = ()) -> dict[str, h5py.Dataset]:
    """A file's data sets, through links. Each keeps its most telling name, and any `asked`."""
    datasets: dict[str, h5py.Dataset] = {}
    asked, seen = [name.strip("/") for name in asked], set()
    waiting = deque([("", _opened(path))])
    while waiting:
        prefix, group = waiting.popleft()
        for name in group:
            try:
                member = group[name]
            except (KeyError, OSError, RuntimeError):
                if role_of(prefix + name) or prefix + name in asked:
                    link = group.get(name, getlink=True)
                    parts = getattr(link, "filename", ""), getattr(link, "path", "")
                    problem = f"links to {':'.join(filter(None, parts))}, which is missing"
                    raise HybridNetError(f"{path}: {prefix}{name} {problem}") from None
                continue
            if isinstance(member, h5py.Dataset):
                datasets[prefix + name] = member
            elif isinstance(member, h5py.Group) and (member, split_named(name)) not in seen:
                seen.add((member, split_named(name)))
                waiting.append((f"{prefix}{name}/", member))
    best: dict[tuple[h5py.Dataset, str | None], str] = {}
    for name in sorted(datasets, key=lambda name: not role_of(name)):
        best.setdefault((datasets[name], split_named(name)), name)
    kept = {*best.values(), *asked}
    return {name: datasets[name] for name in sorted(datasets) if name in kept}


def _opened(path: Path | str) -> h5py.File:
    return h5py.File(path, "r", "stdio", locking=False)


def _complete(path: Path, dataset: h5py.Dataset, depth: int = 0) -> h5py.Dataset:
    """Refuse a data set of which a part is missing, since HDF5 would read that part as zeros."""

    def refuse(problem: str) -> NoReturn:
        raise HybridNetError(f"{path}: {dataset.name} claims shape {dataset.shape}, but {problem}")

    if dataset.is_virtual:
        sources = dataset.virtual_sources()
        for source in sources:
            where = f"its source {source.file_name}:{source.dset_name}"
            if depth >= 8 or (actual := _virtual_source(dataset, source)) is None:
                refuse(f"{where} is missing")
            if not _covers(_complete(path, actual, depth + 1).shape, source):
                refuse(f"{where} is too small")
        if sum(source.vspace.get_select_npoints() for source in sources) < dataset.size:
            refuse("part of it has no source")
    elif dataset.external:
        needed = dataset.nbytes
        for name, offset, size in dataset.external:
            if not os.path.isfile(name) or os.path.getsize(name) < offset + min(size, needed):
                refuse(f"its external file {name}, from the working folder, is missing or short")
            needed -= min(size, needed)
    elif dataset.size and dataset.id.get_space_status() != h5py.h5d.SPACE_STATUS_ALLOCATED:
        refuse("not all of it was written")
    return dataset


def _virtual_source(dataset: h5py.Dataset, source: Any) -> h5py.Dataset | None:
    """The data set that a source names: beside the file, or from the working folder."""
    folder, file_name = os.path.dirname(dataset.file.filename), source.file_name
    moved = os.path.basename(file_name) if os.path.isabs(file_name) else file_name
    for place in os.path.join(folder, file_name), os.path.join(folder, moved), moved:
        with suppress(OSError, KeyError):
            return (dataset.file if file_name == "." else _opened(place))[source.dset_name]
    return None


def _covers(shape: tuple[int, ...], source: Any) -> bool:
    """Whether a source of this shape has all that a virtual data set takes from it."""
    if source.src_space.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(prod(shape) >= source.vspace.get_select_npoints())
    return bool(np.less(source.src_space.get_select_bounds()[1], shape).all())
