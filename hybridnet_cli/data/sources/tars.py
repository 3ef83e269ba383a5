"""This module reads the files in a tar archive, which may be compressed."""

import posixpath
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from hybridnet_cli.data.sources.archives import Archive
from hybridnet_cli.data.sources.unpacking import Extent, PackedFiles, require_room, scratch_file
from hybridnet_cli.runtime.arrays import BATCH_BYTES


class TarArchive(Archive):
    """An open tar archive. It can be read only in order, so its files are unpacked at once.

    No name in the archive is ever used as a path on the disk.
    """

    def __init__(self, path: Path, max_pixels: int) -> None:
        super().__init__(path, max_pixels)
        with tarfile.open(path) as archive, scratch_file() as file:
            self._list_members(self._unpack(archive, file))
            _require_clean_end(archive.fileobj)
            self._files = PackedFiles(file)

    def open(self, path: str) -> IO[bytes]:
        extent = self.members[path]
        if extent is None:
            raise ValueError("it is a link to a file that is not in the archive")
        self._require_size(extent.size)
        return self._files.open(extent)

    def _unpack(
        self, archive: tarfile.TarFile, file: IO[bytes]
    ) -> Iterator[tuple[str, Extent | None]]:
        """Copy the files to `file`, and yield the name and the extent of each file and link."""
        extents = {}
        links = []
        for member in archive:
            if member.islnk() or member.issym():
                links.append(member)
            elif member.isfile():
                extent = Extent(file.tell(), member.size)
                if member.size <= self._max_bytes:
                    require_room(self.path, member.size)
                    content: Any = archive.extractfile(member)
                    shutil.copyfileobj(content, file)
                extents[posixpath.normpath(member.name)] = extent
                yield member.name, extent

        for link in links:
            folder = posixpath.dirname(link.name) if link.issym() else ""
            target = posixpath.normpath(posixpath.join(folder, link.linkname))
            yield link.name, extents.get(target)


def _require_clean_end(stream: Any) -> None:
    """Read to the end, which checks any checksum. tarfile takes a damaged header for the end."""
    while piece := stream.read(BATCH_BYTES):
        if piece.strip(b"\0"):
            raise ValueError("the header of a file in it is invalid")
