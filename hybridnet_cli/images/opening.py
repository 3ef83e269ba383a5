"""From the paths that a user gives to a set of images."""

import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from hybridnet_cli.arrays import Array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images import cifar, folders, idx, matlab, numpy_files
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.source import Source
from hybridnet_cli.images.stacks import label_names
from hybridnet_cli.sampling import encode_labels, stratified_sample
from hybridnet_cli.settings.general import SourceSettings

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]


def path_list(paths: Paths) -> list[Path]:
    listed = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(p) for p in paths]
    if not listed:
        raise HybridNetError("no input was given")
    for path in listed:
        if not path.exists():
            raise HybridNetError(f"{path}: there is no such file or folder")
    return listed


def open_images(paths: Paths, settings: SourceSettings, seed: int) -> ImageSet:
    images = ImageSet.of([_open(path) for path in path_list(paths)])
    if settings.labels:
        [path] = path_list(settings.labels)
        values = idx.read_idx(path) if idx.NAME.search(path.name) else np.load(path)
        labels = label_names(str(path), values)
        if len(labels) != len(images):
            raise HybridNetError(
                f"{path}: it has {len(labels):,} labels for {len(images):,} images"
            )
        images = replace(images, labels=labels)
    return images[limited(images.labels, settings.limit, seed)]


def limited(labels: Array, limit: int | None, seed: int) -> Array:
    """The rows that --limit keeps."""
    if limit is None:
        return np.arange(len(labels))
    return stratified_sample(encode_labels(labels)[0], limit, seed)


def _open(path: Path) -> Source:
    try:
        source = _by_format(path)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise HybridNetError(f"{path}: the file is damaged or cannot be read: {error}") from None
    if not len(source.labels):
        raise HybridNetError(f"{path}: there are no images in it")
    return source


def _by_format(path: Path) -> Source:
    suffix = path.suffix.lower()
    if path.is_dir():
        return folders.open_folder(path)
    if suffix in folders.SUFFIXES:
        return folders.open_file(path)
    openers = {
        ".npy": numpy_files.open_npy,
        ".npz": numpy_files.open_npz,
        ".bin": cifar.open_cifar,
        ".mat": matlab.open_mat,
    }
    if suffix in openers:
        return openers[suffix](path)
    if idx.NAME.search(path.name):
        return idx.open_idx(path)
    raise HybridNetError(
        f"{path}: this is no source of images; give a folder, an image, an IDX file, a CIFAR "
        "batch, or a .npz or .npy file"
    )
