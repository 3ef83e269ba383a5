"""What every stage does around its work: gather settings, bind threads, guard the output."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hybridnet_cli.context import Context
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.opening import Paths, open_images, path_list
from hybridnet_cli.parallel import limit_threads
from hybridnet_cli.progress import log
from hybridnet_cli.settings.commands import gather
from hybridnet_cli.settings.general import JobSettings, SourceSettings
from hybridnet_cli.settings.training import DeviceSettings
from hybridnet_cli.store import files
from hybridnet_cli.store.files import Header


@dataclass(frozen=True)
class Job:
    given: dict[str, Any]
    in_workdir: bool = False  # `run` may replace any of our files in its own folder.

    @property
    def seed(self) -> int:
        return JobSettings.pick(self.given).seed

    @property
    def context(self) -> Context:
        return Context(self.seed, DeviceSettings.pick(self.given).device)

    def open(self, images: Paths) -> ImageSet:
        return open_images(images, SourceSettings.pick(self.given), self.seed)

    def beside(self) -> "Job":
        """This job without --labels and --limit, which describe only its main images."""
        given = {
            name: value for name, value in self.given.items() if name not in ("labels", "limit")
        }
        return replace(self, given=given)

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
        if out.exists() and not out.is_file():
            raise HybridNetError(f"{out}: this is not a regular file; give a file name to write")
        if not out.exists() or self.given.get("force"):
            return True
        advice = "choose another name, or replace it with --force"
        try:
            with files.open_file(out) as file:
                old = files.read_header(file)
        except HybridNetError:
            raise HybridNetError(
                f"{out}: it exists and is no sound hybridnet file; {advice}"
            ) from None
        if old.same_recipe(header) and header.fingerprint in ("", old.fingerprint) and current():
            log.info(f"{out} is up to date")
            return False
        if self.in_workdir or (old.kind == header.kind and replaceable(old)):
            return True
        if old.kind != header.kind:
            raise HybridNetError(f"{out}: it exists and is {files.KINDS[old.kind]}; {advice}")
        raise HybridNetError(f"{out}: it was made with other settings or inputs; {advice}")


@contextmanager
def started(command: str, settings: Mapping[str, Any]) -> Iterator[Job]:
    given = gather(command, settings)
    with limit_threads(given.get("threads")):
        if given.get("device", "cpu") != "cpu":
            from hybridnet_cli.neural.devices import open_device

            open_device(given["device"])
        yield Job(given)


def output_path(out: Any, *inputs: Paths) -> Path:
    """`out` as a path, unless it is one of the inputs, which not even --force may replace."""
    path = Path(out)
    if path.exists() and any(path.samefile(each) for paths in inputs for each in path_list(paths)):
        raise HybridNetError(f"{path}: the output is also an input; choose another name")
    return path
