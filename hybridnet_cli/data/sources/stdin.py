"""Paths of images on standard input."""

import os
import sys
from collections.abc import Iterator
from io import BufferedIOBase
from typing import cast

from hybridnet_cli.data.listing import images_among
from hybridnet_cli.errors import HybridNetError

NAME = "standard input"


def arriving_paths(null: bool) -> Iterator[list[str]]:
    """The paths that have arrived so far, again and again until the input ends."""
    rest, ended, any_found = b"", False, False
    while not ended:
        chunk = cast(BufferedIOBase, sys.stdin.buffer).read1(2**16)
        if not null and b"\0" in chunk:
            raise HybridNetError(f"{NAME}: it has NUL bytes; give -0 if they end the paths")
        *lines, rest = (rest + chunk).split(b"\0" if null else b"\n")
        if ended := not chunk:
            lines.append(rest)
        paths = (os.fsdecode(line if null else line.removesuffix(b"\r")) for line in lines)
        if found := images_among(NAME, (p for p in paths if p and not os.path.isdir(p))):
            any_found = True
            yield found
    if not any_found:
        raise HybridNetError(f"{NAME}: there are no paths of images in it")
