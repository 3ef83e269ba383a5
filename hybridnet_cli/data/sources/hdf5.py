"""This source reads the data sets in HDF5 files that other programs wrote."""

import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hybridnet_cli.data.naming import split_named
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.containers import open_container, role_of
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array

MAX_VIRTUAL_DEPTH = 8  # Virtual data sets that nest deeper than this are taken for a loop.


def open_hdf5(path: Path, request: Request) -> Source:
    """Open the images and labels in an HDF5 file."""
    datasets = _datasets(path, request.settings.dataset)
    shapes = {name: dataset.shape or () for name, dataset in datasets.items()}

    def open_array(name: str) -> h5py.Dataset:
        _require_complete(path, datasets[name])
        return datasets[name]

    return open_container(path, request, shapes, open_array)


def matlab_variables(path: Path) -> dict[str, Any] | None:
    """Return the variables of a MATLAB 7.3 file, or None for a file of an older version."""
    if not h5py.is_hdf5(path):
        return None
    return {name: dataset for name, dataset in _datasets(path).items() if not name.startswith("#")}


def read_matlab_variable(path: Path, dataset: h5py.Dataset) -> Array:
    """Read one of `matlab_variables`, with MATLAB's order of axes and with text as strings."""
    _require_complete(path, dataset)
    values = dataset[()].T
    if h5py.check_ref_dtype(dataset.dtype):  # a cell array
        cells = (dataset.file[reference] for reference in values.flat)
        return np.array([read_matlab_variable(path, cell).item() for cell in cells])

    matlab_class = dataset.attrs.get("MATLAB_class")
    if matlab_class == b"char":
        texts = (row.astype("<u2").tobytes().decode("utf-16-le") for row in values)
        return np.array([text.rstrip() for text in texts])
    if matlab_class == b"logical":
        return values.astype(bool)
    return values


def open_read_only(path: Path | str) -> h5py.File:
    """Open any HDF5 file for reading, even if the caller has it open too."""
    if os.name == "nt":  # There, only the default driver takes Unicode paths, and locks do work.
        return h5py.File(path, "r")
    # Locks fail on some shared file systems. With its default driver, HDF5 refuses to open a file
    # without a lock while it is open with one.
    return h5py.File(path, "r", driver="stdio", locking=False)


def _datasets(path: Path, requested: Sequence[str] = ()) -> dict[str, h5py.Dataset]:
    """Return a file's data sets by name.

    Links may give a data set several names. It keeps one in each split, a customary one if there
    is any, and also those that are `requested`.
    """
    requested = [name.strip("/") for name in requested]
    datasets = _walk(path, requested)

    best_names: dict[tuple[h5py.Dataset, str | None], str] = {}
    customary_first = sorted(datasets, key=lambda name: role_of(name) is None)
    for name in customary_first:
        best_names.setdefault((datasets[name], split_named(name)), name)
    kept_names = {*best_names.values(), *requested}
    return {name: datasets[name] for name in sorted(datasets) if name in kept_names}


def _walk(path: Path, requested: Sequence[str]) -> dict[str, h5py.Dataset]:
    """Find the data sets breadth first, through links.

    A broken link is passed over, unless it has a customary name or is `requested`.
    """
    datasets = {}
    visited = set()
    queue = deque([("", open_read_only(path))])
    while queue:
        prefix, group = queue.popleft()
        for name in group:
            full_name = prefix + name
            try:
                member = group[name]
            except (KeyError, OSError, RuntimeError):
                if role_of(full_name) or full_name in requested:
                    target = _link_target(group.get(name, getlink=True))
                    raise HybridNetError(
                        f"{path}: {full_name} links to {target}, which is missing"
                    ) from None
                continue

            if isinstance(member, h5py.Dataset):
                datasets[full_name] = member
            elif isinstance(member, h5py.Group) and (member, split_named(name)) not in visited:
                visited.add((member, split_named(name)))
                queue.append((f"{full_name}/", member))
    return datasets


def _link_target(link: Any) -> str:
    """Describe where a soft or external link leads."""
    parts = getattr(link, "filename", ""), getattr(link, "path", "")
    return ":".join(part for part in parts if part)


def _require_complete(path: Path, dataset: h5py.Dataset, depth: int = 0) -> None:
    """Refuse a data set of which a part is missing, since HDF5 would read that part as zeros."""
    if dataset.is_virtual:
        problem = _virtual_data_problem(path, dataset, depth)
    elif dataset.external:
        problem = _external_data_problem(dataset)
    elif dataset.size and dataset.id.get_space_status() != h5py.h5d.SPACE_STATUS_ALLOCATED:
        problem = "not all of it was written"
    else:
        problem = None
    if problem:
        raise HybridNetError(f"{path}: {dataset.name} claims shape {dataset.shape}, but {problem}")


def _virtual_data_problem(path: Path, dataset: h5py.Dataset, depth: int) -> str | None:
    """Describe what a virtual data set lacks, if it lacks anything."""
    mappings = dataset.virtual_sources()
    for mapping in mappings:
        name = f"{mapping.file_name}:{mapping.dset_name}"
        source = _open_virtual_source(dataset, mapping) if depth < MAX_VIRTUAL_DEPTH else None
        if source is None:
            return f"its source {name} is missing"
        _require_complete(path, source, depth + 1)
        if not _is_large_enough(source.shape, mapping):
            return f"its source {name} is too small"

    mapped_size = sum(mapping.vspace.get_select_npoints() for mapping in mappings)
    return "part of it has no source" if mapped_size < dataset.size else None


def _external_data_problem(dataset: h5py.Dataset) -> str | None:
    """Describe what a data set that is stored in raw files lacks, if it lacks anything."""
    remaining_bytes = dataset.nbytes
    for name, offset, size in dataset.external:
        needed_bytes = min(size, remaining_bytes)
        if not os.path.isfile(name) or os.path.getsize(name) < offset + needed_bytes:
            return (
                f"its external file {name}, which is looked for in the working folder, is missing "
                "or too short"
            )
        remaining_bytes -= needed_bytes
    return None


def _open_virtual_source(dataset: h5py.Dataset, mapping: Any) -> h5py.Dataset | None:
    """Open the data set that a mapping names, beside the file or from the working folder."""
    folder = os.path.dirname(dataset.file.filename)
    file_name = mapping.file_name
    relative_name = os.path.basename(file_name) if os.path.isabs(file_name) else file_name
    candidates = os.path.join(folder, file_name), os.path.join(folder, relative_name), relative_name
    for candidate in candidates:
        with suppress(OSError, KeyError):
            file = dataset.file if file_name == "." else open_read_only(candidate)
            return file[mapping.dset_name]
    return None


def _is_large_enough(shape: tuple[int, ...], mapping: Any) -> bool:
    """Return whether a source of this shape has all that a virtual data set takes from it."""
    if mapping.src_space.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(prod(shape) >= mapping.vspace.get_select_npoints())
    _, last_corner = mapping.src_space.get_select_bounds()
    return bool(np.less(last_corner, shape).all())
