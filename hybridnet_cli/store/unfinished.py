"""A stopped job resumes from its unfinished work: the parts of a store, or checkpoints of training.

These lie in a hidden folder beside the output, and are named by their content. So jobs that write
the same output can share them, and an outdated one is never used.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hybridnet_cli.data import fingerprints
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Parameters
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import parts_folder, remove_abandoned
from hybridnet_cli.store.writing import write_file


@contextmanager
def unfinished_work(out: Path, kind: str) -> Iterator[Path]:
    """Yield the folder for an output's files of this kind. Delete them if the block succeeds."""
    folder = parts_folder(out)
    remove_abandoned(folder)
    yield folder
    for path in folder.glob(f"{kind}-*"):
        with suppress(OSError):  # Another job may have deleted it, or have it open.
            path.unlink()
    with suppress(OSError):  # Another job may be at work in it.
        folder.rmdir()


@dataclass(frozen=True)
class CheckpointFiles:
    """The checkpoints of training one output, with a file for each task of that training."""

    folder: Path
    header: files.Header  # of the output

    def _path(self, task: str) -> Path:
        recipe = [self.header.settings, self.header.parents, task, fingerprints.ALGORITHMS]
        return self.folder / f"checkpoint-{fingerprints.fingerprint(recipe, {})}.h5"

    def load(self, task: str) -> Parameters | None:
        """Read a task's last state, or return None if its checkpoint is missing or damaged."""
        with suppress(HybridNetError), files.open_file(self._path(task), "checkpoint") as file:
            return files.read_parameters(file, "state")
        return None

    def save(self, task: str, state: Parameters) -> None:
        """Write a task's state, in place of its last one."""
        fingerprint = fingerprints.of_parameters(state)
        header = replace(self.header, kind="checkpoint", fingerprint=fingerprint)
        write_file(self._path(task), header, {"state": state})


@contextmanager
def checkpoints_for(out: Path, header: files.Header) -> Iterator[CheckpointFiles]:
    """Keep the checkpoints of training an output, until the block has written it."""
    with unfinished_work(out, "checkpoint") as folder:
        yield CheckpointFiles(folder, header)
