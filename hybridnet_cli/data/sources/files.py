"""Image files as a source, on a disk or in a zip."""

import os
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import partial
from io import BytesIO
from typing import IO
from zlib import crc32

import numpy as np

from hybridnet_cli.data.codecs.checks import UnreadableImage, require_finite
from hybridnet_cli.data.codecs.decoding import decode, draft_scale
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.listing import READ_ERRORS, FileOpener, open_binary
from hybridnet_cli.data.naming import DICOM_SUFFIXES, as_text, is_image
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.base import Source, digest
from hybridnet_cli.data.tables.names import label_array
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size


class FileSource(Source):
    def __init__(self, name: str, paths: list[str], request: Request, opener: FileOpener) -> None:
        self.name, self.paths, self.labels = name, paths, np.full(len(paths), "", object)
        self.most_pixels, self.opener = request.settings.max_pixels, opener
        self.decoded_images = request.decoded_images
        self._checksums: dict[str, int] = {}  # by path, of each file when it was first read
        self.columns = self._dicom_columns(request)

    def id(self, row: int) -> str:
        return as_text(self.paths[row])

    def read(self, rows: Array, size: Size, plane: str) -> Iterator[Array]:
        for row in rows:
            content = self._content(row)
            read = partial(self._decoded, self.id(row), content, size, plane)
            if self.decoded_images:
                checksum, scale = self._checksums[self.paths[row]], draft_scale(content, size)
                yield self.decoded_images.get((self.id(row), plane, checksum, scale), read)
            else:
                yield read()

    def _decoded(self, name: str, content: bytes, size: Size, plane: str) -> Array:
        return require_finite(decode(name, content, size, self.most_pixels, plane)[None], [name])

    def digests(self, rows: Array) -> list[bytes]:
        return [digest(self._content(row)) for row in rows]

    def detached(self, rows: Array) -> "FileSource":
        twin = copy(self)
        twin.paths, twin.labels = [self.paths[row] for row in rows], self.labels[rows]
        twin.columns, twin.decoded_images, twin._checksums = Columns(), None, {}
        twin.opener = partial(_open_within, os.getcwd())
        if self.opener is not open_binary:
            twin.opener = partial(_open_kept, {self.paths[row]: self._content(row) for row in rows})
        return twin

    def _content(self, row: int) -> bytes:
        try:
            with self.opener(self.paths[row]) as file:
                content = file.read()
        except READ_ERRORS as error:
            reason = getattr(error, "strerror", None) or error
            raise UnreadableImage(self.id(row), f"it cannot be read ({reason})") from None
        if self._checksums.setdefault(self.paths[row], checksum := crc32(content)) != checksum:
            raise HybridNetError(f"{self.id(row)}: it changed while it was in use; try again")
        return content

    def _dicom_columns(self, request: Request) -> Columns:
        if not any(map(_may_be_dicom, self.paths)):
            return Columns()
        from hybridnet_cli.data.codecs.dicom import field_keyword

        keywords = "PatientID", field_keyword(request.settings.groups or "PatientID")
        read = partial(self._header_groups, request.pseudonyms)
        return Columns({keyword: partial(read, keyword) for keyword in keywords if keyword})

    def _header_groups(self, pseudonyms: dict[str, str], keyword: str) -> Array:
        """No header value is given out. A group is named after the digest of its first file."""
        from hybridnet_cli.data.codecs.dicom import header_field

        groups = np.full(len(self.paths), "", object)
        for row, path in enumerate(self.paths):
            # A damaged file gets no group here, and an error when it is decoded.
            with suppress(Exception), self.opener(path) as file:
                if _may_be_dicom(path) and (value := header_field(file, keyword)):
                    if value not in pseudonyms:
                        pseudonyms[value] = f"with file {digest(self._content(row)).hex()[:12]}"
                    groups[row] = pseudonyms[value]
        return groups


def _may_be_dicom(path: str) -> bool:
    return path.lower().endswith(DICOM_SUFFIXES) or not is_image(path)


def _open_within(folder: str, path: str) -> IO[bytes]:
    return open_binary(os.path.join(folder, path))


def _open_kept(contents: dict[str, bytes], path: str) -> IO[bytes]:
    return BytesIO(contents[path])


def open_files(name: str, paths: list[str], request: Request) -> FileSource:
    """Loose files. Each takes the name of its folder as its label."""
    source = FileSource(name, paths, request, open_binary)
    source.labels = label_array(map(folder_name, paths))
    return source


def folder_name(path: str) -> str:
    """The name of the folder that a file lies in."""
    return os.path.basename(os.path.dirname(os.path.abspath(path)))
