"""Paths as text. Their separator is `/` on every system, which Windows also accepts.

So an image has the same id, and a table means the same files, wherever they are read.
"""

import os

from hybridnet_cli.settings.fields import PathLike


def with_slashes(path: PathLike) -> str:
    """Return a path as text, with `/` between its parts."""
    return os.fspath(path).replace(os.sep, "/")


def join_path(folder: PathLike, name: str) -> str:
    """Return the path of a name within a folder. An empty name gives the folder and a final `/`."""
    return with_slashes(os.path.join(folder, name))


def relative_path(path: PathLike, start: PathLike = os.curdir) -> str:
    """Return a path as seen from the folder `start`, or in full if it is on another drive."""
    try:
        return with_slashes(os.path.relpath(path, start))
    except ValueError:
        return with_slashes(os.path.abspath(path))


def names_folder(path: PathLike) -> bool:
    """Return whether a path is an existing folder, or is written like one, with a final `/`."""
    return with_slashes(path).endswith("/") or os.path.isdir(path)
