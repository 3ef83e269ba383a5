"""Which outputs have yet to be written, and which files may be replaced."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from hybridnet_cli.data.opening import STDIN, path_list
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import report_step
from hybridnet_cli.settings.keywords import Paths
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.atomic import atomically, remove_abandoned, write_bytes
from hybridnet_cli.store.contents import verify
from hybridnet_cli.store.files import Header
from hybridnet_cli.store.shards import Shard
from hybridnet_cli.store.stores import RowDetails, Store

ADVICE = "choose another name, or replace it with --force"


@dataclass(frozen=True)
class Outputs:
    force: bool
    in_workdir: bool = False

    def must_write(
        self,
        out: Path,
        header: Header,
        current: Callable[[], bool] = lambda: True,
        replaceable: Callable[[Header], bool] = lambda old: False,
    ) -> bool:
        """Whether `out` has yet to be made as `header` says; an error if that would lose a file.

        A file of the same recipe must also be `current`. One of our files of the same kind may be
        replaced without --force if it is `replaceable`.
        """
        if out.suffix.lower() in (".csv", ".tsv", ".txt", ".json"):
            raise SettingsError(
                f"{out}: --out writes HDF5 here, so name it .h5; for a table, use classify or "
                "dump with a name that ends in .csv or .tsv"
            )
        _require_regular(out)
        remove_abandoned(out.parent, out.name)
        if not out.exists() or self.force:
            return True
        try:
            with files.open_file(out) as file:
                old, same_algorithms = files.read_header(file), files.has_current_algorithms(file)
                disposable = files.is_work_file(file)
        except HybridNetError:
            raise HybridNetError(
                f"{out}: it exists and is no sound hybridnet file; {ADVICE}"
            ) from None
        known = header.parents.keys() if same_algorithms else old.parents  # Old files name fewer.
        parents = {name: parent for name, parent in header.parents.items() if name in known}
        comparable = replace(header, parents=parents)
        same = old.same_recipe(comparable) and header.fingerprint in ("", old.fingerprint)
        if same and same_algorithms and _is_damaged(out, old):
            return True
        if same and same_algorithms and current():
            files.expect(out, old.fingerprint)
            return self.must_replace(out, current=True)
        if self.in_workdir:
            other_images = old.parents.get("images") != header.parents.get("images")
            if not disposable or (old.kind == "model" and other_images):
                keep_copy(out)
            return True
        if (same and not same_algorithms) or (old.kind == header.kind and replaceable(old)):
            return True
        if old.kind != header.kind:
            raise HybridNetError(f"{out}: it exists and is {files.KINDS[old.kind]}; {ADVICE}")
        raise HybridNetError(f"{out}: it was made with other settings or inputs; {ADVICE}")

    def must_write_store(self, out: Path, header: Header, details: RowDetails) -> bool:
        """A store may be brought up to date with its images, but not replaced by other images'."""

        def current() -> bool:
            with Store([out], whole=False) as old:
                return old.ids() == details.ids and old.skipped() == details.skipped

        def same_collection(old_header: Header) -> bool:
            mine, its = (s and (s.index, s.count) for s in map(Shard.of, (header, old_header)))
            if old_header.parents != header.parents or mine != its:
                return False
            with Store([out], whole=False) as old:
                shared = not len(old) or fingerprints.among(old.digests(), details.digests).any()
                return bool(shared) or not set(old.ids()).isdisjoint(details.ids)

        return self.must_write(out, header, current, same_collection)

    def must_replace(self, path: Path, current: bool = False, replaceable: bool = False) -> bool:
        """Whether a file of any format has yet to be written; an error if that would lose one."""
        _require_regular(path)
        if self.force or not path.exists():
            return True
        if current:
            report_step(f"{path} is up to date")
            with suppress(OSError):  # It may be someone else's, or on a read-only disk.
                os.utime(path)  # Else Make would run its rule for ever.
        elif not replaceable:
            raise HybridNetError(f"{path}: it exists; {ADVICE}")
        return not current

    def new_file(self, path: Path) -> Path:
        """The path, unless it exists: for an output that cannot say how it was made."""
        self.must_replace(path)
        return path

    def write_table(self, path: Path, content: bytes) -> None:
        if self.must_replace(path, path.is_file() and path.read_bytes() == content):
            write_bytes(path, [content])
            report_step(f"wrote {path}")


def keep_copy(path: Path) -> None:
    """Save a file of the work folder that is about to go, and that the user may still want."""
    with path.open("rb") as file:
        mark = hashlib.file_digest(file, "sha256").hexdigest()[:8]
    day = date.fromtimestamp(path.stat().st_mtime)
    kept = path.parent / "earlier" / f"{path.stem}-{day}-{mark}{path.suffix}"
    with atomically(kept) as draft:
        shutil.copyfile(path, draft)
    note(f"the earlier {path} is kept as {kept}")


def remove_work_file(path: Path) -> None:
    """Remove one of our files that would pass for part of this run."""
    if files.kind_of(path):
        with files.open_file(path) as file:
            if not files.is_work_file(file):
                keep_copy(path)
        path.unlink()


def _is_damaged(path: Path, header: Header) -> bool:
    """A store is too large to check each time; its rows are checked when they are read."""
    try:
        if header.kind != "features":
            verify(path)
    except HybridNetError as error:
        note(f"{str(error).rpartition(';')[0]}; making it again")
        return True
    return False


def _require_regular(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise HybridNetError(f"{path}: this is not a regular file; give a file name to write")


def output_path(out: Any, *inputs: Paths) -> Path:
    """`out` as a path, unless it is one of the inputs, which not even --force may replace."""
    if (path := Path(out)) == STDIN:
        raise SettingsError("an output cannot be `-`; name a file, or leave out --out to print")
    named = (name for paths in inputs for name in path_list(paths) if name != STDIN)
    if path.exists() and any(map(path.samefile, named)):
        raise HybridNetError(f"{path}: the output is also an input; choose another name")
    return path
