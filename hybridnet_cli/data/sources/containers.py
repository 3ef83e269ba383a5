"""Finding the images and the labels among the named arrays of a .npz, .mat or HDF5 file."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from pathlib import Path
from typing import TypeAlias

from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.naming import split_named, without_split
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.sources.stacks import Stack, StackSource, whole_stack
from hybridnet_cli.data.tables.names import labels_of_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]  # of the arrays in a file, by name

IMAGE_WORDS = {"images", "image", "imgs", "x", "fea", "data"}
LABEL_WORDS = {"labels", "label", "y", "gnd", "targets", "target"}


def open_container(
    path: Path,
    request: Request,
    shapes: Shapes,
    stack_of: Callable[[str], Stack],
    make_source: Callable[..., Source] = StackSource,
) -> Source:
    """The file's images and labels. Its other vectors of one value an image become columns."""
    images, labels, splits = _choose(path, shapes, request)
    name = f"{path}:{images}" if splits or request.settings.dataset else str(path)
    vector = whole_stack(stack_of(labels)) if labels else None
    source = make_source(name, stack_of(images), vector, request.settings)

    def column(array: str) -> Array:
        return labels_of_array(name, whole_stack(stack_of(array)))

    count, columns = len(source.labels), Columns()
    for array, shape in shapes.items():
        is_vector = prod(shape) == count and count in shape
        if is_vector and array != labels and split_named(array) in (None, split_named(images)):
            for title in [array, without_split(array)] if split_named(array) else [array]:
                columns.tidied[title] = partial(column, array)
    source.splits, source.columns = splits, columns
    return source


def _choose(path: Path, shapes: Shapes, request: Request) -> tuple[str, str | None, set[str]]:
    """The names of the images and of the labels, and the splits that the file has.

    The images are found by --dataset, else by customary names, else as the only stack.
    """
    listing = f"its arrays are {', '.join(shapes) or 'none'}"
    splits: set[str] = set()
    if named := [name.strip("/") for name in request.settings.dataset]:
        if missing := [name for name in named if name not in shapes]:
            raise HybridNetError(f"{path}: it has no array {missing[0]!r}; {listing}")
        images = named[:1]
    else:
        images = [name for name in shapes if len(shapes[name]) > 1 and role_of(name) == "images"]
        images = images or [name for name in shapes if len(shapes[name]) > 2]
        splits = {split for name in images if (split := split_named(name))}
        split = request.split_of(path, splits)
        images = [name for name in images if split_named(name) == split]
    if len(images) != 1:
        raise HybridNetError(f"{path}: name the images with --dataset; {listing}")
    of_split = (name for name in shapes if split_named(name) == split_named(images[0]))
    labels = named[1:] or [name for name in of_split if role_of(name) == "labels"]
    if len(labels) > 1:
        raise HybridNetError(
            f"{path}: the labels could be {' or '.join(labels)}; give --dataset {images[0]},LABELS"
        )
    return images[0], labels[0] if labels else None, splits


def role_of(name: str) -> str | None:
    """`x_train` and `train/images` are images, and so is the `arr_0` of a plain np.savez."""
    last = without_split(name).split("_")[-1]
    if name == "arr_0" or last in IMAGE_WORDS:
        return "images"
    return "labels" if name == "arr_1" or last in LABEL_WORDS else None
