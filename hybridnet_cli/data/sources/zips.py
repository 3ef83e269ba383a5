"""This module reads the files in a zip under their original names, whichever system made it."""

import bz2
import struct
import zipfile
from contextlib import suppress
from copy import copy
from io import BytesIO
from pathlib import Path
from typing import IO

from hybridnet_cli.data.sources.archives import Archive

# Only for deflate does zipfile limit how much one read unpacks, so reads are kept small.
READ_BYTES = 4096
UTF8_FLAG = 0x800  # This bit of an entry's flags says that its name is in UTF-8.
UNICODE_PATH_FIELD = 0x7075  # An extra field of this type repeats the name in UTF-8.


class ZipArchive(Archive):
    """An open zip, whose files are unpacked when they are read."""

    def __init__(self, path: Path, max_pixels: int) -> None:
        super().__init__(path, max_pixels)
        self._zip = zipfile.ZipFile(path)
        self._list_members((_original_name(entry), entry) for entry in self._zip.infolist())

    def open(self, path: str) -> IO[bytes]:
        entry = self.members[path]
        self._require_size(entry.file_size)

        content = BytesIO()
        with self._open_stream(entry) as stream:
            while piece := stream.read(READ_BYTES):
                content.write(piece)
                if content.tell() > entry.file_size:
                    raise ValueError("it has more bytes than the zip says")
        content.seek(0)
        return content

    def _open_stream(self, entry: zipfile.ZipInfo) -> IO[bytes]:
        if entry.compress_type != zipfile.ZIP_BZIP2:
            return self._zip.open(entry)

        # Even a few bytes of bzip2 can hold gigabytes. So zipfile hands over the compressed bytes
        # as they are, and bz2 unpacks only as much as each read asks for.
        raw_entry = copy(entry)
        raw_entry.compress_type = zipfile.ZIP_STORED
        raw_entry.file_size = entry.compress_size
        del raw_entry.CRC
        return bz2.open(self._zip.open(raw_entry))


def _original_name(entry: zipfile.ZipInfo) -> str:
    """Return an entry's name, decoded as the system that wrote it meant it."""
    if entry.flag_bits & UTF8_FLAG or entry.filename.isascii():
        return entry.filename

    # Windows tools write their own code page, and may add the name in UTF-8 in an extra field.
    fields = entry.extra
    while len(fields) >= 4:
        field_type, size = struct.unpack_from("<HH", fields)
        if field_type == UNICODE_PATH_FIELD:
            return fields[9 : 4 + size].decode(errors="replace")  # after a version and a checksum
        fields = fields[4 + size :]

    # macOS writes UTF-8 without saying so, and zipfile has then decoded it as code page 437.
    with suppress(UnicodeError):
        return entry.orig_filename.encode("cp437").decode()
    return entry.filename
