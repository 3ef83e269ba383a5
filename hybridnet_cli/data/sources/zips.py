"""The files in a zip, under the names that they had, whichever system made it."""

import bz2
import os
import struct
import zipfile
from contextlib import suppress
from copy import copy
from io import BytesIO
from pathlib import Path
from typing import IO

from hybridnet_cli.data.listing import is_stray
from hybridnet_cli.runtime.notes import note

MOST_PIXEL_BYTES = 8  # RGBA in 16 bits, not compressed
PIECE_BYTES = 4096
UTF8_FLAG, UNICODE_PATH = 0x800, 0x7075


class Archive:
    def __init__(self, path: Path, most_pixels: int) -> None:
        self.zip, self.most_bytes = zipfile.ZipFile(path), MOST_PIXEL_BYTES * most_pixels + 2**24
        self.members, count = dict[str, zipfile.ZipInfo](), 0
        for entry in self.zip.infolist():
            name = _name_of(entry).replace("\\", "/").lstrip("/")
            if name[-1:] not in "/" and not any(map(is_stray, name.split("/"))):
                self.members[os.path.join(path, name)] = entry
                count += 1
        if hidden := count - len(self.members):
            note(f"{path}: passed over {hidden:,} files whose names recur; zip it anew")

    def open(self, path: str) -> IO[bytes]:
        entry = self.members[path]
        if entry.file_size > self.most_bytes:
            raise ValueError(
                f"it would unpack to {entry.file_size:,} bytes, more than --max-pixels allows"
            )
        content = BytesIO()
        with self._unpacking(entry) as file:
            # zipfile bounds what a read unpacks to only for deflate, so the reads are small.
            while content.tell() <= entry.file_size and (piece := file.read(PIECE_BYTES)):
                content.write(piece)
        if content.tell() > entry.file_size:
            raise ValueError("it has more bytes than the zip says")
        content.seek(0)
        return content

    def _unpacking(self, entry: zipfile.ZipInfo) -> IO[bytes]:
        if entry.compress_type != zipfile.ZIP_BZIP2:
            return self.zip.open(entry)
        packed = copy(entry)  # Even a few bytes of bzip2 can hold gigabytes.
        packed.compress_type, packed.file_size = zipfile.ZIP_STORED, entry.compress_size
        del packed.CRC
        return bz2.open(self.zip.open(packed))


def _name_of(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so. Windows tools may add it beside their own code page."""
    if entry.flag_bits & UTF8_FLAG or entry.filename.isascii():
        return entry.filename
    extra = entry.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == UNICODE_PATH:
            return extra[9 : 4 + size].decode(errors="replace")
        extra = extra[4 + size :]
    with suppress(UnicodeError):
        return entry.orig_filename.encode("cp437").decode()
    return entry.filename
