"""`info` describes one of our files."""

from pathlib import Path

from hybridnet_cli.settings.fields import PathLike
from hybridnet_cli.store import contents
from hybridnet_cli.store.contents import FileInfo, contents_of


def info(file: PathLike, verify: bool = False) -> FileInfo:
    """Describe a file: its kind, format version, fingerprints, settings and contents.

    With `verify`, all of it is read first, and any damage is an error.
    """
    path = Path(file)
    if not verify:
        return contents_of(path)
    contents.verify(path)
    return contents_of(path) | {"verified": True}
