"""Listing the images that can be read: among some files, or as standard input names them."""

import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from lzma import LZMAError
from typing import IO, TypeAlias, cast
from zipfile import BadZipFile

from hybridnet_cli.data import naming
from hybridnet_cli.data.codecs.decoding import HEADER_BYTES, format_of
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log

SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "dicomdir")
READ_ERRORS = OSError, EOFError, ValueError, RuntimeError, BadZipFile, zlib.error, LZMAError
STDIN_NAME = "standard input"

FileOpener: TypeAlias = Callable[[str], IO[bytes]]


def open_binary(path: str) -> IO[bytes]:
    return open(path, "rb")


def is_stray(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by a system."""
    return (name.startswith(".") and name != ".") or name.lower() in SYSTEM_NAMES


def sniffed(path: str, opener: FileOpener = open_binary) -> str | None:
    """The format that a file's first bytes show."""
    with suppress(*READ_ERRORS):
        if opener is not open_binary or os.path.isfile(path):  # Never wait on a pipe.
            with opener(path) as file:
                return format_of(file.read(HEADER_BYTES))
    return None


def _imageless(path: str, opener: FileOpener) -> bool:
    from hybridnet_cli.data.codecs.dicom import is_imageless

    with suppress(Exception):  # A damaged file gets its error when it is decoded.
        if sniffed(path, opener) == "dicom":
            with opener(path) as file:
                return is_imageless(file)
    return False


def images_among(name: object, paths: Iterable[str], opener: FileOpener = open_binary) -> list[str]:
    """The files that can be read as images. DICOM files need no suffix."""
    images, unread, others = list[str](), list[str](), list[str]()
    for path in paths:
        if is_stray(os.path.basename(path)) or "__MACOSX/" in path:
            continue
        lower, is_image = path.lower(), naming.is_image(path)
        form = None if is_image or lower.endswith(naming.TABLE_SUFFIXES) else sniffed(path, opener)
        if (form == "dicom" or lower.endswith(naming.DICOM_SUFFIXES)) and _imageless(path, opener):
            others.append(path)
        elif is_image or form == "dicom":
            images.append(path)
        else:
            (unread if form or lower.endswith(naming.UNREAD_SUFFIXES) else others).append(path)
    if unread:
        note(
            f"{name}: passed over {len(unread):,} images of another format or suffix, such as "
            f"{naming.as_text(min(unread))}; convert them to TIFF or PNG, or mend the suffix"
        )
    if others:
        first = naming.as_text(min(others))
        log.info(f"{name}: passed over files that are not images: {len(others):,}, such as {first}")
    return images


def arriving_paths(null: bool) -> Iterator[list[str]]:
    """The paths of images on standard input, in batches as they arrive."""
    rest, ended, any_images = b"", False, False
    while not ended:
        chunk = cast(BufferedIOBase, sys.stdin.buffer).read1(2**16)
        if not null and b"\0" in chunk:
            raise HybridNetError(f"{STDIN_NAME}: it has NUL bytes; give -0 if they end the paths")
        *lines, rest = (rest + chunk).split(b"\0" if null else b"\n")
        if ended := not chunk:
            lines.append(rest)
        paths = (os.fsdecode(line if null else line.removesuffix(b"\r")) for line in lines)
        if images := images_among(STDIN_NAME, (p for p in paths if p and not os.path.isdir(p))):
            any_images = True
            yield images
    if not any_images:
        raise HybridNetError(f"{STDIN_NAME}: there are no paths of images in it")
