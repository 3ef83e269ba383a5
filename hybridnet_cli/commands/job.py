"""The job of a command: its settings, turned into the typed options that the layers below take."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from hybridnet_cli.data.request import DecodedImages
from hybridnet_cli.pipeline.reading import Reader
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.limits import usable_memory
from hybridnet_cli.runtime.notes import note, taking_notes
from hybridnet_cli.runtime.progress import numbering_passes
from hybridnet_cli.runtime.shell import shell_command
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.settings.commands import as_flags, gather
from hybridnet_cli.settings.encoder import EncoderSettings
from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.settings.fields import Settings, flag
from hybridnet_cli.settings.general import (
    DeviceSettings,
    ExtractSettings,
    JobSettings,
    MemorySettings,
    ShardSettings,
)
from hybridnet_cli.settings.heads import HEADS, HeadChoice, HeadSettings
from hybridnet_cli.settings.images import ImageSettings
from hybridnet_cli.settings.network import (
    BlendSettings,
    EffortSettings,
    FeatureOptions,
    NetworkSettings,
    branch_pairs,
)
from hybridnet_cli.settings.sources import ScaleSettings, SourceSettings
from hybridnet_cli.store.outputs import Outputs

Group = TypeVar("Group", bound=Settings)

# The most memory for decoded images. A command that reads each image once keeps only the latest.
DECODED_BYTES = 2**29
LATEST_DECODED_BYTES = 2**26
READ_ONCE = "extract", "classify", "evaluate"
# These commands go on where it is unclear what the labels are.
NEED_NO_LABELS = "classify", "export", "learn-filters"
# The settings that say how images are read, which a command that we suggest must repeat.
READING_SETTINGS = (
    "labels split class_level dataset shape label_column encoding join_channels plane on_error "
    "max_pixels task"
).split()


@dataclass(frozen=True)
class Job:
    """One call of a command."""

    command: str
    values: dict[str, Any]  # the settings that a flag, a variable, a file or a preset gave
    reader: Reader

    def settings(self, group: type[Group]) -> Group:
        """Return one group of its settings, with defaults for those that were not given."""
        return group.pick(self.values)

    def with_values(self, values: dict[str, Any]) -> Self:
        """Return this job with other settings. Its reader stays as it is."""
        return replace(self, values=values)

    @property
    def seed(self) -> int:
        """The seed of every random choice."""
        return self.settings(JobSettings).seed

    @property
    def device(self) -> str:
        """Where to compute."""
        return self.settings(DeviceSettings).device

    @property
    def context(self) -> Context:
        """The seed and the resources of training."""
        return Context(self.seed, self.device, self.settings(MemorySettings).memory)

    @property
    def outputs(self) -> Outputs:
        """The rules for writing the files that the user names."""
        return Outputs(self.settings(JobSettings).force)

    @property
    def features(self) -> FeatureOptions:
        """All its settings about features."""
        is_encoder = self.command == "train-encoder" or self.values.get("net") in ENCODERS
        return FeatureOptions(
            image=self.settings(ImageSettings),
            blend=self.settings(BlendSettings),
            network=NetworkSettings.entries_in(self.values),
            effort=self.settings(EffortSettings).effort,
            encoder=self.settings(EncoderSettings) if is_encoder else None,
        )

    @property
    def head(self) -> HeadSettings:
        """The settings of the head that a `train-` command or --head names."""
        name = self.command.removeprefix("train-")
        return self.settings(HEADS[name if name in HEADS else self.settings(HeadChoice).head])

    def as_command_line(self, arguments: Sequence[object], leave_out: Sequence[str] = ()) -> str:
        """Write the command that repeats this job."""
        values = {name: value for name, value in self.values.items() if name not in leave_out}
        return _command_line(self.command, arguments, values)

    def suggest_command(self, command: str, arguments: Sequence[object], **changes: Any) -> str:
        """Write a command that reads images as this job does. A change to None drops a flag."""
        values = self.values | changes
        reading = {name: values[name] for name in READING_SETTINGS if values.get(name) is not None}
        return _command_line(command, arguments, reading)


def _command_line(command: str, arguments: Sequence[object], values: Mapping[str, Any]) -> str:
    return shell_command(["hybridnet", command, *arguments, *as_flags(command, values)])


@contextmanager
def started(command: str, arguments: Mapping[str, Any]) -> Iterator[Job]:
    """Check a command's keyword arguments, and run the block with its thread limit in force."""
    values = gather(command, arguments)
    job = Job(command, values, _reader(command, values))
    with limit_threads(job.settings(JobSettings).threads), taking_notes(), numbering_passes():
        for warning in _overridden_flags(arguments, job):
            note(warning)
        if job.device != "cpu" and not job.settings(ExtractSettings).scheduler:
            from hybridnet_cli.runtime.devices import open_device

            open_device(job.device)  # A device that is missing is refused before any work.
        yield job


def _reader(command: str, values: Mapping[str, Any]) -> Reader:
    reads_once = command in READ_ONCE
    memory = MemorySettings.pick(values).memory or usable_memory()
    cache_bytes = min(LATEST_DECODED_BYTES if reads_once else DECODED_BYTES, memory // 8)
    return Reader(
        SourceSettings.pick(values),
        wants_labels=command not in NEED_NO_LABELS,
        decoded_images=DecodedImages(cache_bytes, latest=reads_once),
        seed=JobSettings.pick(values).seed,
        scale=ScaleSettings.pick(values).scale,
        plane=ImageSettings.pick(values).plane,
        shard=ShardSettings.pick(values).shard,
    )


def _overridden_flags(arguments: Mapping[str, Any], job: Job) -> Iterator[str]:
    """Yield a warning for each network flag that no branch would use."""
    branch_texts = job.settings(BlendSettings).branch
    net = job.values.get("net")
    if not branch_texts and net != "patches":
        return
    branches = [branch_pairs(text) for text in branch_texts or [""]]
    for name, value in NetworkSettings.entries_in(arguments).items():
        if value is None:
            continue
        users = [branch for branch in branches if name not in branch]
        if not users:
            yield f"{flag(name)} has no effect: every --branch sets its own"
        elif name in ("num_filters", "smooth") and all(
            branch.get("net", net) == "patches" for branch in users
        ):
            yield f"{flag(name)} has no effect on the patch view"
