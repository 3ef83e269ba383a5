"""info: what one of our files holds."""

from pathlib import Path

from hybridnet_cli.settings.fields import PathLike
from hybridnet_cli.store import contents
from hybridnet_cli.store.contents import FileInfo, contents_of


def info(file: PathLike, verify: bool = False) -> FileInfo:
    """Describe a file: its kind, format version, fingerprints, settings and contents.

    With `verify`, all of it is read first, and any damage is an error.
    """
    if not verify:
        return contents_of(Path(file))
    contents.verify(Path(file))
    return contents_of(Path(file)) | {"verified": True}
