"""These functions pick out the readable images from a list of files or from standard input."""

import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from lzma import LZMAError
from typing import IO, Literal, TypeAlias, cast
from zipfile import BadZipFile

from hybridnet_cli.data import naming
from hybridnet_cli.data.codecs.decoding import HEADER_BYTES, decoder_for
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.paths import with_slashes
from hybridnet_cli.runtime.progress import log

SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "dicomdir")
# Reading a file from a disk or from a zip may raise any of these.
READ_ERRORS = OSError, EOFError, ValueError, RuntimeError, BadZipFile, zlib.error, LZMAError
STDIN_NAME = "standard input"
STDIN_CHUNK_BYTES = 2**16

FileOpener: TypeAlias = Callable[[str], IO[bytes]]


def open_binary(path: str) -> IO[bytes]:
    """Open a file on a disk. This is the `FileOpener` for all files that are not in an archive."""
    return open(path, "rb")


@contextmanager
def reporting_damage(path: object) -> Iterator[None]:
    """Turn whatever a library raises within the block into a message about the file."""
    try:
        yield
    except (HybridNetError, MemoryError):
        raise
    except Exception as error:  # Libraries raise many kinds for a damaged file.
        file = getattr(error, "filename", None) or path
        reason = getattr(error, "strerror", None) or error
        raise HybridNetError(f"{file}: it is damaged or cannot be read ({reason})") from None


def is_hidden(name: str) -> bool:
    """Return whether a file or folder is hidden, or was left by an operating system or device."""
    # Excel keeps a lock file, whose name starts with `~$`, beside a workbook that is open.
    return (name.startswith((".", "~$")) and name != ".") or name.lower() in SYSTEM_NAMES


def sniff_decoder(path: str, opener: FileOpener = open_binary) -> str | None:
    """Return the name of the decoder that a file's first bytes call for, if any."""
    with suppress(*READ_ERRORS):
        if opener is open_binary and not os.path.isfile(path):  # Never wait on a pipe.
            return None
        with opener(path) as file:
            return decoder_for(file.read(HEADER_BYTES))
    return None


def images_among(name: object, paths: Iterable[str], opener: FileOpener = open_binary) -> list[str]:
    """Return the paths that can be read as images, and tell the user about the others.

    `name` names the whole set in messages. DICOM files need no suffix.
    """
    images = []
    unsupported = []
    other_files = []
    for path in paths:
        if is_hidden(os.path.basename(path)) or "__MACOSX/" in path:
            continue
        kind = _kind_of_file(path, opener)
        if kind == "image":
            images.append(path)
        elif kind == "unsupported image":
            unsupported.append(path)
        elif not path.lower().endswith(naming.TABLE_SUFFIXES):  # side_files.py reads those.
            other_files.append(path)

    if unsupported:
        example = naming.as_text(min(unsupported))
        note(
            f"{name}: passed over {len(unsupported):,} images of another format or suffix, such as "
            f"{example}; convert them to TIFF or PNG, or correct the suffix"
        )
    if other_files:
        example = naming.as_text(min(other_files))
        log.info(
            f"{name}: passed over files that are not images: {len(other_files):,}, "
            f"such as {example}"
        )
    return images


def _kind_of_file(path: str, opener: FileOpener) -> Literal["image", "unsupported image", "other"]:
    """Judge a file by its suffix or, if the suffix is not known, by its first bytes."""
    lower_path = path.lower()
    if lower_path.endswith(naming.DICOM_SUFFIXES):
        return "other" if _is_imageless_dicom(path, opener) else "image"
    if naming.is_image(path):
        return "image"
    if lower_path.endswith(naming.TABLE_SUFFIXES):
        return "other"

    decoder = sniff_decoder(path, opener)
    if decoder == "dicom":
        return "other" if _is_imageless_dicom(path, opener) else "image"
    if decoder or lower_path.endswith(naming.UNSUPPORTED_SUFFIXES):
        return "unsupported image"
    return "other"


def _is_imageless_dicom(path: str, opener: FileOpener) -> bool:
    from hybridnet_cli.data.codecs.dicom import is_imageless

    with suppress(Exception):  # A damaged file gets its error when it is decoded.
        if sniff_decoder(path, opener) == "dicom":
            with opener(path) as file:
                return is_imageless(file)
    return False


def walk(folder: str, max_depth: int | None = None) -> Iterator[str]:
    """Yield the relative paths of the files below a folder. Links are followed, but not loops."""
    return _walk(folder, "", (), max_depth)


def _walk(
    folder: str, prefix: str, ancestors: tuple[str, ...], max_depth: int | None
) -> Iterator[str]:
    real_path = os.path.realpath(folder)
    if real_path in ancestors:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                yield prefix + entry.name
            elif not is_hidden(entry.name) and len(ancestors) != max_depth:
                inner_prefix = f"{prefix}{entry.name}/"
                yield from _walk(entry.path, inner_prefix, (*ancestors, real_path), max_depth)


def arriving_paths(null: bool) -> Iterator[list[str]]:
    """Yield the paths of images on standard input, in batches as they arrive.

    With `null`, each path ends in a NUL byte instead of a newline.
    """
    has_images = False
    for lines in _arriving_lines(null):
        encoding = sys.getfilesystemencoding()
        paths = [with_slashes(line.decode(encoding, "surrogateescape")) for line in lines if line]
        files = [path for path in paths if not os.path.isdir(path)]
        images = images_among(STDIN_NAME, files)
        if images:
            has_images = True
            yield images
    if not has_images:
        raise HybridNetError(f"{STDIN_NAME}: there are no paths of images in it")


def _arriving_lines(null: bool) -> Iterator[list[bytes]]:
    """Yield the complete lines of standard input, without their endings, as they arrive."""
    stdin = cast(BufferedIOBase, sys.stdin.buffer)
    separator = b"\0" if null else b"\n"
    unfinished = b""
    while True:
        chunk = stdin.read1(STDIN_CHUNK_BYTES)
        if not null and b"\0" in chunk:
            raise HybridNetError(f"{STDIN_NAME}: it has NUL bytes; give -0 if they end the paths")

        lines = (unfinished + chunk).split(separator)
        if chunk:
            unfinished = lines.pop()
        yield lines if null else [line.removesuffix(b"\r") for line in lines]
        if not chunk:
            return
