"""Sources whose images are the rows of one array, in memory or in a file."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from io import BufferedIOBase
from math import prod
from typing import IO, Any, Protocol

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images.source import Source, as_text, digest, label_array
from hybridnet_cli.settings.fields import Size


class Stack(Protocol):
    """An array that gives rows on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, rows: Array, /) -> Array: ...


class FileStack:
    """A C-ordered array at an offset in a file. Unlike a memory map, it holds no pages."""

    def __init__(
        self, name: str, file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: Any
    ) -> None:
        self.name, self.offset, self.shape, self.dtype = name, offset, shape, np.dtype(dtype)
        self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)
        promised = prod(shape) * self.dtype.itemsize
        self.spare = os.fstat(self.descriptor).st_size - offset - promised
        if self.spare < 0:
            raise HybridNetError(
                f"{name}: the file is truncated: its header promises {promised:,} bytes of data, "
                f"and {promised + self.spare:,} follow; copy or download it again"
            )

    def __getitem__(self, rows: Array) -> Array:
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        size = prod(self.shape[1:]) * self.dtype.itemsize
        start = 0
        for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
            target = out[start : start + len(run)]
            at = self.offset + int(run[0]) * size
            if os.preadv(self.descriptor, [target.data], at) < target.nbytes:
                raise HybridNetError(f"{self.name}: the file shrank while it was being read")
            start += len(run)
        return out


def unpacked(stream: IO[bytes] | BufferedIOBase) -> IO[bytes]:
    """A nameless temporary file with a compressed stream's content, for reading in any order."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(stream, file)
    file.seek(0)
    return file


class StackSource(Source):
    def __init__(
        self,
        name: str,
        stack: Stack,
        labels: Array | None = None,
        arrange: Callable[[Array], Array] | None = None,
    ) -> None:
        """`arrange` takes rows of the stack to N×H×W×C; by default it goes by their shape."""
        if stack.dtype.kind not in "buif":
            raise HybridNetError(f"{name}: pixels must be numbers, not of type {stack.dtype}")
        self.name, self.stack = name, stack
        self.arrange = arrange or _arrangement(name, stack.shape)
        count = stack.shape[0]
        self.labels = np.full(count, "", object) if labels is None else label_names(name, labels)
        if len(self.labels) != count:
            raise HybridNetError(
                f"{name}: there are {count:,} images but {len(self.labels):,} labels"
            )

    def id(self, row: int) -> str:
        return f"{as_text(self.name)}:{row}"

    def read(self, rows: Array, size: Size | None) -> Array:
        return self.arrange(self.stack[rows])

    def digests(self, rows: Array) -> list[bytes]:
        images = np.ascontiguousarray(self.read(rows, None))
        kind = f"{images.dtype.str}{images.shape[1:]}".encode()
        return [digest(image.data, kind) for image in images]


def _arrangement(name: str, shape: tuple[int, ...]) -> Callable[[Array], Array]:
    if len(shape) not in (3, 4) or 0 in shape[1:]:
        raise HybridNetError(
            f"{name}: an array of shape {shape} is no stack of images; expected NxHxW or NxHxWxC"
        )
    if len(shape) == 3:
        return lambda rows: rows[..., None]
    return lambda rows: rows


def label_names(name: str, labels: Array) -> Array:
    """An array of numbers or strings as names. The number 3.0 is the class `3`."""
    labels = np.asarray(labels)
    if sum(side != 1 for side in labels.shape) > 1:
        raise HybridNetError(
            f"{name}: the labels have shape {labels.shape}; each image must have exactly one"
        )
    values, inverse = np.unique(labels.ravel(), return_inverse=True)
    return label_array(map(_label_name, values.tolist()))[inverse]


def _label_name(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else str(int(value) if value.is_integer() else value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
