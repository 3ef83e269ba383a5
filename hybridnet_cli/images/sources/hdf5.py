"""Data sets in HDF5 files that other programs wrote."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images.request import Request
from hybridnet_cli.images.sources.base import Source
from hybridnet_cli.images.sources.containers import choose
from hybridnet_cli.images.sources.stacks import StackSource
from hybridnet_cli.runtime.arrays import Array


class DatasetStack:
    def __init__(self, dataset: h5py.Dataset) -> None:
        self.dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype

    def __getitem__(self, rows: Array) -> Array:
        distinct, places = np.unique(rows, return_inverse=True)  # h5py wants them rising.
        return self.dataset[distinct][places]


def is_hdf5(path: Path) -> bool:
    return h5py.is_hdf5(path)


def open_hdf5(path: Path, request: Request) -> Source:
    datasets = _datasets(path)
    shapes = {name: each.shape or () for name, each in datasets.items()}
    chosen = choose(path, shapes, request)
    labels = _written(path, datasets[chosen.labels])[()] if chosen.labels else None
    stack = DatasetStack(_written(path, datasets[chosen.images]))
    source = StackSource(chosen.name, stack, labels, request.settings)
    return chosen.complete(source, shapes, lambda name: _written(path, datasets[name])[()])


def matlab_variables(path: Path) -> dict[str, Any]:
    """The variables of a version 7.3 file, for `read_matlab_variable`."""
    return {name: each for name, each in _datasets(path).items() if not name.startswith("#")}


def read_matlab_variable(path: Path, dataset: h5py.Dataset) -> Array:
    """With MATLAB's order of axes, and with text as strings."""
    values = _written(path, dataset)[()].T
    if h5py.check_ref_dtype(dataset.dtype):
        return np.array([read_matlab_variable(path, dataset.file[r]).item() for r in values.flat])
    if dataset.attrs.get("MATLAB_class") == b"char":
        return np.array(
            [row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in values]
        )
    return values


def _datasets(path: Path) -> dict[str, h5py.Dataset]:
    file, names = h5py.File(path, "r", "stdio", locking=False), list[str]()
    file.visit(names.append)
    return {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}


def _written(path: Path, dataset: h5py.Dataset) -> h5py.Dataset:
    """HDF5 reads what was never written as zeros."""
    complete = dataset.id.get_space_status() == h5py.h5d.SPACE_STATUS_ALLOCATED
    if dataset.size and not complete and not dataset.is_virtual:
        raise HybridNetError(
            f"{path}: {dataset.name} claims shape {dataset.shape}, but not all of it was written"
        )
    return dataset
