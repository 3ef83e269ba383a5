"""Finding the images and the labels among the named arrays of a .npz, .mat or HDF5 file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import TypeAlias

from hybridnet_cli.data.naming import split_named, words
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.base import Source
from hybridnet_cli.data.tables.names import labels_of_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]  # of the arrays in a file, by name

IMAGE_WORDS = {"images", "image", "imgs", "x", "fea", "data"}
LABEL_WORDS = {"labels", "label", "y", "gnd", "targets", "target"}


@dataclass(frozen=True)
class ChosenArrays:
    name: str  # The file's, and the array's too if the file has others that could be meant.
    images: str
    labels: str | None
    splits: set[str]

    def complete(self, source: Source, shapes: Shapes, read: Callable[[str], Array]) -> Source:
        """Give the source its splits, and the file's other vectors of one value an image."""

        def column(name: str) -> Array:
            return labels_of_array(self.name, read(name))

        count, columns = len(source.labels), {}
        for name, shape in shapes.items():
            vector = prod(shape) == count and count in shape
            if (
                vector
                and name != self.labels
                and split_named(name) in (None, split_named(self.images))
            ):
                plain = "_".join(word for word in words(name) if not split_named(word))
                for key in [name, plain] if split_named(name) else [name]:
                    columns[key] = partial(column, name)
        source.splits, source.columns = self.splits, columns
        return source


def choose(path: Path, shapes: Shapes, request: Request) -> ChosenArrays:
    """Find the images by --dataset, else by customary names, else as the only stack."""
    dimensions = {name: len(shape) for name, shape in shapes.items()}
    listing = ", ".join(dimensions) or "none"
    splits: set[str] = set()
    if named := [name.strip("/") for name in request.settings.dataset]:
        if missing := [name for name in named if name not in dimensions]:
            raise HybridNetError(
                f"{path}: it has no array {missing[0]!r}; its arrays are {listing}"
            )
        images = named[:1]
    else:
        images = [n for n, d in dimensions.items() if d > 1 and role_of(n) == "images"]
        images = images or [name for name, count in dimensions.items() if count > 2]
        splits = {split for name in images if (split := split_named(name))}
        split = request.split_of(path, splits)
        images = [name for name in images if split_named(name) == split]
    if len(images) != 1:
        raise HybridNetError(f"{path}: name the images with --dataset; its arrays are {listing}")
    labels = named[1:] or [
        name
        for name in dimensions
        if role_of(name) == "labels" and split_named(name) == split_named(images[0])
    ]
    if len(labels) > 1:
        raise HybridNetError(
            f"{path}: the labels could be {' or '.join(labels)}; give --dataset {images[0]},LABELS"
        )
    name = f"{path}:{images[0]}" if splits or named else str(path)
    return ChosenArrays(name, images[0], labels[0] if labels else None, splits)


def role_of(name: str) -> str | None:
    """`x_train` and `train/images` are images, and so is the `arr_0` of a plain np.savez."""
    last = [word for word in words(name) if not split_named(word)][-1:]
    if name == "arr_0" or IMAGE_WORDS.intersection(last):
        return "images"
    return "labels" if name == "arr_1" or LABEL_WORDS.intersection(last) else None
