"""Image files, and folders of them with one subfolder a class."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from hybridnet_cli.arrays import Array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images.source import Source, as_text, digest, label_array
from hybridnet_cli.sampling import natural_key
from hybridnet_cli.settings.fields import Size

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm")


class FileSource(Source):
    def __init__(self, name: str, paths: list[str], labels: list[str]) -> None:
        self.name, self.paths, self.labels = name, paths, label_array(labels)

    def id(self, row: int) -> str:
        return as_text(self.paths[row])

    def read(self, rows: Array, size: Size | None) -> list[Array]:
        return [self._decode(self.paths[row]) for row in rows]

    def digests(self, rows: Array) -> list[bytes]:
        return [digest(Path(self.paths[row]).read_bytes()) for row in rows]

    def _decode(self, path: str) -> Array:
        try:
            with Image.open(path) as image:
                return np.atleast_3d(
                    np.asarray(image.convert("L" if image.mode in "1L" else "RGB"))
                )
        except OSError as error:
            raise HybridNetError(f"{path}: the image cannot be read: {error}") from None


def open_file(path: Path) -> FileSource:
    return FileSource(str(path), [str(path)], [""])


def open_folder(path: Path) -> FileSource:
    names = sorted(_walk(path), key=natural_key)
    labels = [name.split("/")[0] if "/" in name else "" for name in names]
    return FileSource(str(path), [os.path.join(path, name) for name in names], labels)


def _walk(root: Path) -> Iterator[str]:
    for folder, _, names in os.walk(root):
        for name in names:
            if name.lower().endswith(SUFFIXES):
                yield os.path.relpath(os.path.join(folder, name), root)
