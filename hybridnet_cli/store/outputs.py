"""Whether an output is up to date, and whether the file in its place may be replaced."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from hybridnet_cli.data import fingerprints
from hybridnet_cli.data.opening import STDIN, path_list
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.paths import names_folder
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.settings.fields import Paths
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import remove_abandoned, write_bytes
from hybridnet_cli.store.contents import verify
from hybridnet_cli.store.files import Header
from hybridnet_cli.store.predictions import read_predictions
from hybridnet_cli.store.shards import Shard
from hybridnet_cli.store.stores import Store

# A question about an existing file, which is given its header.
HeaderCheck: TypeAlias = Callable[[Header], bool]

ADVICE = "choose another name, or replace it with --force"
# A name with one of these promises another format than HDF5.
OTHER_SUFFIXES = ".csv", ".tsv", ".txt", ".json", ".xlsx", ".xls", ".ods", ".html", ".onnx"


@dataclass(frozen=True)
class Outputs:
    """The rules for files that the user names: without `force`, no other work is overwritten."""

    force: bool = False

    def must_write(
        self,
        out: Path,
        header: Header,
        is_current: HeaderCheck = lambda _: True,
        is_replaceable: HeaderCheck = lambda _: False,
    ) -> bool:
        """Tell whether `out` has yet to be made as `header` says. Refuse if that would lose a file.

        A file is up to date if it has the header's settings and parents, and `is_current`. Another
        file of the same kind may be replaced without --force if it `is_replaceable`.
        """
        if out.suffix.lower() in OTHER_SUFFIXES:
            raise SettingsError(
                f"{out}: hybridnet cannot write this kind of file. For a table from classify or "
                "dump, end the name in .csv, which Excel opens. Otherwise end it in .h5"
            )
        _require_regular(out)
        remove_abandoned(out.parent, out.name)
        if self.force or not out.exists():
            return True

        try:
            with files.open_file(out) as file:
                old = files.read_header(file)
                has_same_algorithms = files.has_current_algorithms(file)
        except HybridNetError:
            raise HybridNetError(
                f"{out}: it exists, and is damaged or is not a hybridnet file; {ADVICE}"
            ) from None

        if _is_made_alike(old, header):
            if not has_same_algorithms or _is_damaged(out, old):
                # Making it again from the same inputs loses nothing.
                self._make_room(out, old, header, lambda _: True)
                return True
            if is_current(old):
                files.expect(out, old.fingerprint)
                _mark_up_to_date(out)
                return False
        self._make_room(out, old, header, is_replaceable)
        return True

    def _make_room(self, out: Path, old: Header, new: Header, is_replaceable: HeaderCheck) -> None:
        """Prepare to replace one of our files that is not up to date, or refuse to."""
        if old.kind != new.kind:
            raise HybridNetError(f"{out}: it exists and is {files.KINDS[old.kind]}; {ADVICE}")
        if not is_replaceable(old):
            raise HybridNetError(f"{out}: it was made with other settings or inputs; {ADVICE}")

    def must_write_store(self, out: Path, header: Header, samples: Samples) -> bool:
        """As `must_write`, for a store.

        One of the same extractor and shard is replaced without --force if it is empty, or if it
        has an image or an id in common with `samples`.
        """

        def is_current(_: Header) -> bool:
            with Store([out], complete=False) as old:
                return old.ids() == samples.ids() and old.skipped() == samples.skipped

        def is_same_collection(old_header: Header) -> bool:
            is_same_shard = _shard_index_and_count(old_header) == _shard_index_and_count(header)
            if old_header.parents != header.parents or not is_same_shard:
                return False
            with Store([out], complete=False) as old:
                if not len(old) or fingerprints.among(old.digests(), samples.digests()).any():
                    return True
                return not set(old.ids()).isdisjoint(samples.ids())

        return self.must_write(out, header, is_current, is_same_collection)

    def must_write_predictions(self, out: Path, header: Header, samples: Samples) -> bool:
        """As `must_write`. Predictions are written again if only the images' names have changed."""

        def has_same_ids(_: Header) -> bool:
            return read_predictions(out).ids == samples.ids()

        return self.must_write(out, header, has_same_ids, header.has_same_recipe)

    def must_write_plain_file(
        self, path: Path, is_current: bool = False, is_replaceable: bool = False
    ) -> bool:
        """Tell whether a file of any format has yet to be written. Refuse to lose one."""
        _require_regular(path)
        if self.force or not path.exists():
            return True
        if is_current:
            _mark_up_to_date(path)
            return False
        if not is_replaceable:
            raise HybridNetError(f"{path}: it exists; {ADVICE}")
        return True

    def new_file(self, path: Path) -> Path:
        """Refuse to overwrite an output that does not record how it was made. Return its path."""
        self.must_write_plain_file(path)
        return path

    def write_text(self, path: Path, text: str, is_replaceable: bool = False) -> None:
        """Write a text file, unless it has this very text already."""
        content = text.encode()
        is_current = path.is_file() and path.read_bytes() == content
        if self.must_write_plain_file(path, is_current, is_replaceable):
            write_bytes(path, [content])
            report_step(f"wrote {path}")


def output_path(out: Any, *inputs: Paths) -> Path:
    """Return `out` as a path. Refuse one of the inputs, which not even --force may replace."""
    path = Path(out)
    if path == STDIN:
        raise SettingsError("an output cannot be `-`; name a file, or leave out --out to print")
    if names_folder(out):
        raise SettingsError(f"{out}: this names a folder; give the name of a file to write")
    input_paths = (name for paths in inputs for name in path_list(paths) if name != STDIN)
    if path.exists() and any(map(path.samefile, input_paths)):
        raise HybridNetError(f"{path}: the output is also an input; choose another name")
    return path


def _is_made_alike(old: Header, new: Header) -> bool:
    """Compare two headers' settings and parents, and their fingerprints if both are known.

    Models are compared on the parents that both name. An older model names fewer, and so does one
    whose extractor is yet to be learned.
    """
    if new.fingerprint not in ("", old.fingerprint):
        return False
    fewer, more = sorted([old.parents, new.parents], key=len)
    if old.kind == "model" and fewer.items() <= more.items():
        return replace(old, parents=new.parents).has_same_recipe(new)
    return old.has_same_recipe(new)


def _mark_up_to_date(path: Path) -> None:
    """Say so, and give the file the present time, or Make would run its rule for ever."""
    report_step(f"{path} is up to date")
    with suppress(OSError):  # It may be someone else's, or on a read-only disk.
        os.utime(path)


def _shard_index_and_count(header: Header) -> tuple[int, int] | None:
    shard = Shard.of(header)
    return (shard.index, shard.count) if shard else None


def _is_damaged(path: Path, header: Header) -> bool:
    if header.kind == "features":
        return False  # A store is too large to check each time. Its rows are checked when read.
    try:
        verify(path)
    except HybridNetError as error:
        note(f"{str(error).rpartition(';')[0]}; making it again")
        return True
    return False


def _require_regular(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise HybridNetError(f"{path}: this is not a regular file; give a file name to write")
