"""This module finds the images and labels among the named arrays of a .npz, .mat or HDF5 file."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from pathlib import Path
from typing import TypeAlias

from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.naming import split_named, without_split
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.stacks import Stack, StackSource, read_all
from hybridnet_cli.data.tables.names import labels_from_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]  # the shape of each array in a file, by its name

IMAGE_WORDS = {"images", "image", "imgs", "x", "fea", "data"}
LABEL_WORDS = {"labels", "label", "y", "gnd", "targets", "target"}


def open_container(
    path: Path,
    request: Request,
    shapes: Shapes,
    open_array: Callable[[str], Stack],
    make_source: Callable[..., Source] = StackSource,
) -> Source:
    """Open a file's images and labels.

    Its other vectors that have one value for each image become columns.
    """
    requested = [name.strip("/") for name in request.settings.dataset]
    for array_name in requested:
        if array_name not in shapes:
            raise HybridNetError(f"{path}: it has no array {array_name!r}; {_list_arrays(shapes)}")

    splits: set[str] = set()
    if requested:
        images_name = requested[0]
    else:
        images_name, splits = _find_images(path, shapes, request)
    labels_name = _find_labels(path, shapes, images_name, requested[1:])

    name = f"{path}:{images_name}" if splits or requested else str(path)
    labels = read_all(open_array(labels_name)) if labels_name else None
    source = make_source(name, open_array(images_name), labels, request.settings)
    source.splits = splits

    def read_column(array_name: str) -> Array:
        return labels_from_array(name, read_all(open_array(array_name)))

    source.columns = Columns()
    for array_name in _vectors(shapes, len(source.labels), split_named(images_name)):
        if array_name == labels_name:
            continue
        reader = partial(read_column, array_name)
        source.columns.parsed[array_name] = reader
        if split_named(array_name):  # `patient_train` also answers to `patient`.
            source.columns.parsed[without_split(array_name)] = reader
    return source


def _find_images(path: Path, shapes: Shapes, request: Request) -> tuple[str, set[str]]:
    """Return the name of the wanted split's images, and all the splits that the file has.

    The images have a customary name, or else are the only array with three axes or more.
    """
    names = [name for name in shapes if len(shapes[name]) > 1 and role_of(name) == "images"]
    if not names:
        names = [name for name in shapes if len(shapes[name]) > 2]

    splits = set(filter(None, map(split_named, names)))
    wanted_split = request.split_of(path, splits)
    names = [name for name in names if split_named(name) == wanted_split]
    if len(names) != 1:
        raise HybridNetError(f"{path}: name the images with --dataset; {_list_arrays(shapes)}")
    return names[0], splits


def _find_labels(path: Path, shapes: Shapes, images_name: str, requested: list[str]) -> str | None:
    """Return the name of the labels: from --dataset, or else a customary one in the same split."""
    split = split_named(images_name)
    customary = [
        name for name in shapes if split_named(name) == split and role_of(name) == "labels"
    ]
    names = requested or customary
    if len(names) > 1:
        raise HybridNetError(
            f"{path}: the labels could be {' or '.join(names)}; give --dataset {images_name},LABELS"
        )
    return names[0] if names else None


def _vectors(shapes: Shapes, length: int, split: str | None) -> list[str]:
    """Return the names of the vectors of this length that do not belong to another split."""
    return [
        name
        for name, shape in shapes.items()
        if prod(shape) == length and length in shape and split_named(name) in (None, split)
    ]


def _list_arrays(shapes: Shapes) -> str:
    return f"its arrays are {', '.join(shapes)}" if shapes else "it has no arrays"


def role_of(name: str) -> str | None:
    """Return `images` or `labels`, if an array has a customary name for one of them.

    `x_train` and `train/images` are images, and so is the `arr_0` of a plain np.savez.
    """
    last_word = without_split(name).split("_")[-1]
    if name == "arr_0" or last_word in IMAGE_WORDS:
        return "images"
    if name == "arr_1" or last_word in LABEL_WORDS:
        return "labels"
    return None
