"""What every stage does around its work: gather settings, bind threads, open the images."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.groups import groups_by_pattern
from hybridnet_cli.data.naming import is_image
from hybridnet_cli.data.opening import arriving_images, open_images, path_list
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.request import DecodedImages, Request
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.pipeline.outputs import Outputs
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.limits import usable_memory
from hybridnet_cli.runtime.notes import note, taking_notes
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.settings.commands import gather, overridden_flags
from hybridnet_cli.settings.general import JobSettings
from hybridnet_cli.settings.keywords import Paths
from hybridnet_cli.settings.sources import GroupSettings, SourceSettings
from hybridnet_cli.settings.training import DeviceSettings
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import parts_folder
from hybridnet_cli.store.shards import Shard
from hybridnet_cli.store.stores import RowDetails
from hybridnet_cli.store.unfinished import CheckpointFiles, unfinished_work

# Of decoded images, at most: for a command that passes over them several times, and only once.
DECODED_BYTES, LATEST_BYTES = 2**29, 2**26
READ_ONCE = "extract", "classify", "evaluate"


@dataclass(frozen=True)
class Job:
    given: dict[str, Any]
    in_workdir: bool = False  # `run` may replace any of our files in its own folder.
    pseudonyms: dict[str, str] = field(default_factory=dict)  # see `Request`
    wants_labels: bool = True  # Else images without any are nothing to remark on.
    decoded_images: DecodedImages | None = None
    finds_groups: bool = True
    other_ids: Sequence[str] = ()  # see `Request`

    @property
    def seed(self) -> int:
        return JobSettings.pick(self.given).seed

    @property
    def context(self) -> Context:
        return Context(self.seed, DeviceSettings.pick(self.given).device, self.given.get("memory"))

    @property
    def outputs(self) -> Outputs:
        return Outputs(bool(self.given.get("force")), self.in_workdir)

    @contextmanager
    def training(self, out: Path, header: files.Header) -> Iterator[Context]:
        """A context that keeps checkpoints until the block has written `out`."""
        with unfinished_work(out, "checkpoint") as folder:
            yield replace(self.context, checkpoints=CheckpointFiles(folder, header))

    def open(self, paths: Paths, usual_split: str | None = None) -> Dataset:
        """The images to work on. `usual_split` is read where a source has several."""
        return self.open_shard(paths, usual_split)[0]

    def open_shard(
        self, paths: Paths, usual_split: str | None = None
    ) -> tuple[Dataset, Shard | None]:
        """As `open`, with the shard that the images are, if they are one. A shard may be empty."""
        for path in path_list(paths):
            if not is_image(path.name) and (kind := files.kind_of(path)):
                raise HybridNetError(f"{path}: this is {files.KINDS[kind]}; expected images")
        images = self._as_given(open_images(paths, self._request(usual_split), self.seed))
        if shard := self.shard(images.each_id(), images.labels):
            images = images[shard.rows(len(images))]
        if self.given.get("on_error") == "skip":
            images = images.readable()
        if not len(images) and not shard:
            raise HybridNetError(f"{images.name}: none of its images can be read")
        return images, shard

    def shard(self, ids: Iterable[str], labels: Iterable[str]) -> Shard | None:
        if "shard" not in self.given:
            return None
        index, count = self.given["shard"]
        return Shard.cut(index, count, ids, labels)

    def arriving(self) -> Iterator[Dataset]:
        """The images named on standard input, as they arrive. Some may be unreadable."""
        return map(self._as_given, arriving_images(self._request(None)))

    def _request(self, usual_split: str | None) -> Request:
        return Request(
            SourceSettings.pick(self.given),
            usual_split,
            self.pseudonyms,
            self.wants_labels,
            self.decoded_images,
            self.finds_groups,
            self.other_ids,
        )

    def _as_given(self, images: Dataset) -> Dataset:
        plane = self.given.get("plane", images.plane)
        return replace(images, scale=self.given.get("scale"), plane=plane)

    def without(self, *names: str) -> "Job":
        return replace(self, given={k: v for k, v in self.given.items() if k not in names})

    def with_defaults(self, **settings: Any) -> "Job":
        return replace(self, given=settings | self.given)

    def reading_as(self, preprocessing: Preprocessing) -> "Job":
        """This job, reading stacks as those of the training images were read."""
        return replace(self, given=self.given | {"plane": preprocessing.plane})

    def for_other_images(self) -> "Job":
        """This job without the settings that describe only its main images."""
        return self.without("labels", "limit", "split")

    def without_groups(self) -> "Job":
        return replace(self, finds_groups=False)

    @property
    def splits_by_image(self) -> bool:
        return self.given.get("groups") == "none"

    def groups_of(self, rows: RowDetails) -> Array | None:
        """The groups of a file's rows: by --group-pattern, or else those that it keeps."""
        settings = GroupSettings.pick(self.given)
        if self.splits_by_image:
            return None
        if settings.group_pattern:
            return groups_by_pattern(rows.ids, settings.group_pattern)
        if settings.groups and settings.groups.lower() not in map(str.lower, rows.grouped_by):
            raise HybridNetError(
                f"{rows.name}: it keeps no groups by {settings.groups!r}; give --groups to extract "
                "or classify, or leave it out here to use any groups that the file keeps"
            )
        return rows.groups


@contextmanager
def started(command: str, settings: Mapping[str, Any]) -> Iterator[Job]:
    """The job of a command, with its settings checked and its thread count in force."""
    given, once = gather(command, settings), command in READ_ONCE
    room = min(LATEST_BYTES if once else DECODED_BYTES, given.get("memory", usable_memory()) // 8)
    with limit_threads(given.get("threads")), taking_notes():
        for warning in overridden_flags(settings, given):
            note(warning)
        if given.get("device", "cpu") != "cpu" and "scheduler" not in given:
            from hybridnet_cli.runtime.devices import open_device

            open_device(given["device"])
        yield Job(
            given,
            wants_labels=command not in ("classify", "export", "suggest", "learn-filters"),
            decoded_images=DecodedImages(room, latest=once),
        )


def finished_paths(paths: Paths) -> list[Path]:
    """As `path_list`, but a file that is still being made gets its own error."""
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.exists() and parts_folder(path).exists():
            raise HybridNetError(f"{path}: it is unfinished; run its command again to finish it")
    return path_list(paths)
