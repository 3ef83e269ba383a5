"""This source reads image files, on a disk or in an archive."""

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
from hybridnet_cli.data.codecs.decoding import FileFormat, decode, downscale_factor, file_format
from hybridnet_cli.data.groups import Columns
from hybridnet_cli.data.listing import READ_ERRORS, FileOpener, open_binary
from hybridnet_cli.data.naming import DICOM_SUFFIXES, as_text, is_image
from hybridnet_cli.data.request import Request
from hybridnet_cli.data.sources.base import ImageFile, Source, digest
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.settings.fields import Size

PSEUDONYM_START = "with file "  # A group from a DICOM header is named after one of its files.


class FileSource(Source):
    """A source with one file for each image. Its labels are blank until the caller sets them."""

    has_file_names = True

    def __init__(self, name: str, paths: list[str], request: Request, opener: FileOpener) -> None:
        self.name = name
        self.paths = paths
        self.opener = opener
        self.labels = np.full(len(paths), "", object)
        self._max_pixels = request.settings.max_pixels
        self._cache = request.decoded_images
        self._checksums: dict[str, int] = {}  # by path, from when each file was first read
        self.columns = self._dicom_columns(request)

    def id(self, index: int) -> str:
        return as_text(self.paths[index])

    def read(self, indices: Array, size: Size, plane: str) -> Iterator[Array]:
        for index in indices:
            name = self.id(index)
            content = self.read_bytes(index)
            decode_image = partial(self._decode, name, content, size, plane)
            if self._cache:
                checksum = self._checksums[self.paths[index]]
                key = name, plane, checksum, downscale_factor(content, size)
                yield self._cache.get(key, decode_image)
            else:
                yield decode_image()

    def _decode(self, name: str, content: bytes, size: Size, plane: str) -> Array:
        image = decode(name, content, size, self._max_pixels, plane)
        return require_finite(image[None], [name])

    def digests(self, indices: Array) -> list[bytes]:
        return [digest(self.read_bytes(index)) for index in indices]

    def file_format(self, index: int) -> FileFormat:
        return file_format(self.read_bytes(index))

    def files(self, index: int) -> list[ImageFile]:
        return [ImageFile(self.paths[index], self.opener)]

    def detached(self, indices: Array) -> "FileSource":
        subset = copy(self)
        subset.paths = [self.paths[index] for index in indices]
        subset.labels = self.labels[indices]
        subset.columns = Columns()
        subset._cache = None
        subset._checksums = {}
        if self.opener is open_binary:
            subset.opener = partial(_open_relative_to, os.getcwd())
        else:
            contents = {self.paths[index]: self.read_bytes(index) for index in indices}
            subset.opener = partial(_open_from_memory, contents)
        return subset

    def read_bytes(self, index: int) -> bytes:
        """Read a file's bytes, and refuse them if they have changed since it was first read."""
        path = self.paths[index]
        try:
            with self.opener(path) as file:
                content = file.read()
        except READ_ERRORS as error:
            reason = getattr(error, "strerror", None) or error
            raise UnreadableImage(self.id(index), f"it cannot be read ({reason})") from None

        checksum = crc32(content)
        first_checksum = self._checksums.setdefault(path, checksum)
        if checksum != first_checksum:
            raise HybridNetError(f"{self.id(index)}: it changed while it was in use; try again")
        return content

    def _dicom_columns(self, request: Request) -> Columns:
        """Offer PatientID as a column, and any other header field that --groups names."""
        if not any(map(_may_be_dicom, self.paths)):
            return Columns()
        from hybridnet_cli.data.codecs.dicom import field_keyword

        keywords = "PatientID", field_keyword(request.settings.groups or "PatientID")
        read_groups = partial(self._groups_from_headers, request.pseudonyms)
        return Columns({keyword: partial(read_groups, keyword) for keyword in keywords if keyword})

    def _groups_from_headers(self, pseudonyms: dict[str, str], keyword: str) -> Array:
        """Group the files by a DICOM header field.

        No header value is ever given out. A group is named after the digest of its first file.
        """
        from hybridnet_cli.data.codecs.dicom import read_header_field

        groups = np.full(len(self.paths), "", object)
        for index, path in enumerate(self.paths):
            if not _may_be_dicom(path):
                continue
            # A damaged file gets no group here, and gets its error when it is decoded.
            with suppress(Exception), self.opener(path) as file:
                value = read_header_field(file, keyword)
                if not value:
                    continue
                if value not in pseudonyms:
                    file_digest = digest(self.read_bytes(index)).hex()
                    pseudonyms[value] = PSEUDONYM_START + file_digest[:12]
                groups[index] = pseudonyms[value]
        return groups


def _may_be_dicom(path: str) -> bool:
    return path.lower().endswith(DICOM_SUFFIXES) or not is_image(path)


def _open_relative_to(folder: str, path: str) -> IO[bytes]:
    return open_binary(os.path.join(folder, path))


def _open_from_memory(contents: dict[str, bytes], path: str) -> IO[bytes]:
    return BytesIO(contents[path])


def folder_name(path: str) -> str:
    """Return the name of the folder that holds a file."""
    return os.path.basename(os.path.dirname(os.path.abspath(path)))
