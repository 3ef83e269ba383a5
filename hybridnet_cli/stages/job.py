"""What every stage does around its work: gather settings, bind threads, guard the output."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hybridnet_cli.context import Context
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.images.folders import is_image
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.opening import STDIN, Paths, arriving_images, open_images, path_list
from hybridnet_cli.images.source import Request
from hybridnet_cli.parallel import limit_threads
from hybridnet_cli.progress import log
from hybridnet_cli.settings.commands import gather
from hybridnet_cli.settings.general import JobSettings
from hybridnet_cli.settings.sources import SourceSettings
from hybridnet_cli.settings.training import DeviceSettings
from hybridnet_cli.store import files, fingerprints
from hybridnet_cli.store.atomic import parts_folder, remove_abandoned
from hybridnet_cli.store.files import Header
from hybridnet_cli.store.shards import Shard
from hybridnet_cli.store.stores import Catalogue, Store
from hybridnet_cli.store.unfinished import checkpoints_of


@dataclass(frozen=True)
class Job:
    given: dict[str, Any]
    in_workdir: bool = False  # `run` may replace any of our files in its own folder.

    @property
    def seed(self) -> int:
        return JobSettings.pick(self.given).seed

    @property
    def context(self) -> Context:
        return Context(self.seed, DeviceSettings.pick(self.given).device, self.given.get("memory"))

    @contextmanager
    def training(self, out: Path, header: Header) -> Iterator[Context]:
        """A context that keeps checkpoints until the block has written `out`."""
        with checkpoints_of(out, header) as checkpoints:
            yield replace(self.context, checkpoints=checkpoints)

    def open(self, images: Paths, usual_split: str | None = None) -> ImageSet:
        """The images to work on. `usual_split` is read where a source has several."""
        return self.open_shard(images, usual_split)[0]

    def open_shard(
        self, images: Paths, usual_split: str | None = None
    ) -> tuple[ImageSet, Shard | None]:
        """As `open`, with the shard that the images are, if they are one. A shard may be empty."""
        for path in path_list(images):
            if not is_image(path.name) and (kind := files.kind_of(path)):
                raise HybridNetError(f"{path}: this is {files.KINDS[kind]}; expected images")
        found = open_images(images, self._request(usual_split), self.seed)
        if shard := self.shard(found.each_id(), found.labels):
            found = found[shard.rows(len(found))]
        found = self._checked(found)
        if not len(found) and not shard:
            raise HybridNetError(f"{found.name}: none of its images can be read")
        return found, shard

    def shard(self, ids: Iterable[str], labels: Iterable[str]) -> Shard | None:
        if "shard" not in self.given:
            return None
        index, count = self.given["shard"]
        return Shard.cut(index, count, ids, labels)

    def arriving(self) -> Iterator[ImageSet]:
        """The images named on standard input, as they arrive."""
        any_read = False
        for images in filter(len, map(self._checked, arriving_images(self._request(None)))):
            any_read = True
            yield images
        if not any_read:
            raise HybridNetError("standard input: none of its images can be read")

    def _request(self, usual_split: str | None) -> Request:
        return Request(SourceSettings.pick(self.given), usual_split)

    def _checked(self, images: ImageSet) -> ImageSet:
        images = replace(images, scale=self.given.get("scale"))
        return images.readable() if self.given.get("on_error") == "skip" else images

    def without(self, *names: str) -> "Job":
        return replace(self, given={k: v for k, v in self.given.items() if k not in names})

    def beside(self) -> "Job":
        """This job without the settings that describe only its main images."""
        return self.without("labels", "limit", "split")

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
                f"{out}: --out writes HDF5, so name it .h5; tables go to standard output"
            )
        if out.exists() and not out.is_file():
            raise HybridNetError(f"{out}: this is not a regular file; give a file name to write")
        remove_abandoned(out.parent, out.name)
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

    def must_write_store(self, out: Path, header: Header, catalogue: Catalogue) -> bool:
        """A store may be brought up to date with its images, but not replaced by other images'."""

        def same_ids() -> bool:
            with Store([out], whole=False) as old:
                return old.ids() == catalogue.ids and old.skipped() == catalogue.skipped

        def same_collection(old_header: Header) -> bool:
            mine, its = (s and (s.index, s.count) for s in map(Shard.of, (header, old_header)))
            if old_header.parents != header.parents or mine != its:
                return False
            with Store([out], whole=False) as old:
                shared = not len(old) or fingerprints.among(old.digests(), catalogue.digests).any()
                return bool(shared) or not set(old.ids()).isdisjoint(catalogue.ids)

        return self.must_write(out, header, same_ids, same_collection)

    def new_file(self, path: Path) -> Path:
        """For an output that is not HDF5, and so cannot say how it was made."""
        if path.exists() and not path.is_file():
            raise HybridNetError(f"{path}: this is not a regular file; give a file name to write")
        if path.exists() and not self.given.get("force"):
            raise HybridNetError(
                f"{path}: it exists; choose another name, or replace it with --force"
            )
        return path


@contextmanager
def started(command: str, settings: Mapping[str, Any]) -> Iterator[Job]:
    given = gather(command, settings)
    with limit_threads(given.get("threads")):
        if given.get("device", "cpu") != "cpu" and "scheduler" not in given:
            from hybridnet_cli.neural.devices import open_device

            open_device(given["device"])
        yield Job(given)


def finished_paths(paths: Paths) -> list[Path]:
    """As `path_list`, but a file that is still being made is told from one that never was."""
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.exists() and parts_folder(path).exists():
            raise HybridNetError(f"{path}: it is unfinished; run its command again to finish it")
    return path_list(paths)


def output_path(out: Any, *inputs: Paths) -> Path:
    """`out` as a path, unless it is one of the inputs, which not even --force may replace."""
    path = Path(out)
    named = (each for paths in inputs for each in path_list(paths) if each != STDIN)
    if path.exists() and any(map(path.samefile, named)):
        raise HybridNetError(f"{path}: the output is also an input; choose another name")
    return path
