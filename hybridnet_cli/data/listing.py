"""Which of some files are images that can be read."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import IO, TypeAlias

from hybridnet_cli.data.codecs.decoding import HEADER_BYTES, format_of
from hybridnet_cli.data.naming import (
    DICOM_SUFFIXES,
    TABLE_SUFFIXES,
    UNREAD_SUFFIXES,
    as_text,
    is_image,
)
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log

SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "dicomdir")
READ_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)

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
        form = (
            None
            if is_image(path) or path.lower().endswith(TABLE_SUFFIXES)
            else sniffed(path, opener)
        )
        if (form == "dicom" or path.lower().endswith(DICOM_SUFFIXES)) and _imageless(path, opener):
            others.append(path)
        elif is_image(path) or form == "dicom":
            images.append(path)
        else:
            (unread if form or path.lower().endswith(UNREAD_SUFFIXES) else others).append(path)
    if unread:
        note(
            f"{name}: passed over {len(unread):,} images of another format or suffix, such as "
            f"{as_text(min(unread))}; convert them to TIFF or PNG, or mend the suffix"
        )
    if others:
        first = as_text(min(others))
        log.info(f"{name}: passed over files that are not images: {len(others):,}, such as {first}")
    return images
