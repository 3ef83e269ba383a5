"""Settings of how a command runs: its resources, its folder and its share of the work."""

from dataclasses import dataclass

from hybridnet_cli.settings.fields import (
    BYTES,
    PATH,
    SHARD,
    SWITCH,
    TEXT,
    Settings,
    choice,
    integer,
    setting,
)
from hybridnet_cli.settings.presets import PRESETS


@dataclass(frozen=True)
class JobSettings(Settings):
    """The settings that every command takes."""

    force: bool = setting(SWITCH, "Write the output again, even if a file is in its place.", False)
    config: str | None = setting(PATH, "A TOML file of settings; flags and variables override it.")
    threads: int | None = setting(
        integer(1, 4096), "How many threads to use. [default: OMP_NUM_THREADS, or the usable CPUs]"
    )
    seed: int = setting(integer(0, 2**32 - 1), "The seed of every random choice.", 0)


@dataclass(frozen=True)
class PresetSettings(Settings):
    """The choice of a preset."""

    preset: str | None = setting(
        choice(*PRESETS), "A ready-made set of settings; flags override it."
    )


@dataclass(frozen=True)
class WorkdirSettings(Settings):
    """The place of the work folder."""

    workdir: str = setting(PATH, "The folder for the model and the other files.", "hybridnet-run")


@dataclass(frozen=True)
class MemorySettings(Settings):
    """The limit on memory."""

    memory: int | None = setting(
        BYTES, "The most memory to use, such as 4G. [default: all there is]"
    )


@dataclass(frozen=True)
class DeviceSettings(Settings):
    """The choice of CPU or GPU."""

    device: str = setting(TEXT, "Where to compute: cpu, cuda, cuda:N or mps.", "cpu")


@dataclass(frozen=True)
class ShardSettings(Settings):
    """The share of the images that one of several parallel jobs takes."""

    shard: tuple[int, int] | None = setting(
        SHARD, "Divide the images into N shards, and do only shard I. I counts from 0."
    )


@dataclass(frozen=True)
class ExtractSettings(Settings):
    """Where features are computed, and how often the progress is saved."""

    scheduler: str | None = setting(
        TEXT._replace(metavar="ADDRESS"), "Compute on this Dask cluster."
    )
    part_size: int | None = setting(
        integer(1),
        "Save the progress after this many images, so that a stopped job can resume. "
        "[default: up to 960]",
    )
