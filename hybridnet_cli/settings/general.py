"""Settings of jobs, of preparing images, of scoring, and of what single commands give."""

from dataclasses import dataclass

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.settings.fields import (
    BYTES,
    FRACTION,
    PATH,
    SHARD,
    SIZE,
    SWITCH,
    TEXT,
    Settings,
    Size,
    choice,
    setting,
    whole,
)
from hybridnet_cli.settings.presets import PRESETS
from hybridnet_cli.settings.sources import LimitSettings

# Unlike the maximum, the mean keeps dark things, and does not grow with the number of planes.
USUAL_PLANE = "mean"


@dataclass(frozen=True)
class JobSettings(Settings):
    force: bool = setting(SWITCH, "Write the output anew, whatever is in its place.", False)
    config: str | None = setting(PATH, "A TOML file of settings; flags and variables override it.")
    threads: int | None = setting(
        whole(1, 4096), "Threads to use. [default: OMP_NUM_THREADS, or the usable CPUs]"
    )
    seed: int = setting(whole(0, 2**32 - 1), "Seed of every random choice.", 0)


@dataclass(frozen=True)
class PresetSettings(Settings):
    preset: str | None = setting(
        choice(*PRESETS), "A ready-made set of settings; flags override it."
    )


@dataclass(frozen=True)
class ImageSettings(Settings):
    size: Size | None = setting(
        SIZE,
        "Resize images to this. [default: their own, up to 128x128's area; for a single network, "
        "64x64's]",
    )
    gray: bool | None = setting(SWITCH, "Work in gray, or in colour. [default: as the images are]")
    fit: str = setting(
        choice("crop", "pad", "stretch"), "How another shape is made to fit.", "stretch"
    )
    plane: str = setting(
        choice("first", "middle", "max", "mean"),
        "How a stack of planes or frames becomes one image. max suits small bright spots.",
        USUAL_PLANE,
    )
    contrast: str = setting(
        choice("none", "unit", "standard", "local"),
        "Bring each image to unit length, to zero mean and unit variance, or to even local "
        "contrast. [default: none for filters, standard for encoders]",
    )
    max_features: int = setting(whole(1), "The most features that an image may have.", 2**25)

    def require_features(self, count: int, advice: str) -> None:
        if count > self.max_features:
            raise SettingsError(
                f"each image would take {count:,} values, more than --max-features "
                f"{self.max_features:,}; change {advice}, or raise the limit"
            )


@dataclass(frozen=True)
class ProtocolSettings(Settings):
    workdir: str = setting(PATH, "The folder for the model and the other files.", "hybridnet-run")
    folds: int | None = setting(
        whole(2, 1000),
        "Score by cross-validation with this many folds. [default: 5, but from 4,000 images on, "
        "and for neural heads and encoders, a fifth is held out]",
    )
    holdout: float | None = setting(
        FRACTION, "Score on this share of the images instead; 0 scores nothing."
    )
    train_per_class: int | None = setting(
        whole(1), "Train on this many images a class; without --test, test on the rest."
    )
    trials: int = setting(
        whole(1, 10_000), "Repeat with this many seeds, each with its own split.", 1
    )


@dataclass(frozen=True)
class TopSettings(Settings):
    top: int | None = setting(whole(1), "Report the N best classes.")


@dataclass(frozen=True)
class ColumnSettings(TopSettings):
    probabilities: bool = setting(SWITCH, "Add each label's calibrated probability.", False)


@dataclass(frozen=True)
class RejectSettings(Settings):
    reject: bool | None = setting(
        SWITCH,
        "Give no label to an image that is at all unlike the training images, or label every "
        "image. [default: no label where it could only be a guess]",
    )
    min_probability: float | None = setting(FRACTION, "Give no label that is less probable.")


@dataclass(frozen=True)
class ReportSettings(Settings):
    report: str | None = setting(PATH, "Also write an HTML page of scores, figures and settings.")


@dataclass(frozen=True)
class PlotSettings(Settings):
    class_: str | None = setting(
        TEXT._replace(metavar="NAME"), "The class of a heat map. [default: each image's best]"
    )


@dataclass(frozen=True)
class PairSettings(Settings):
    verification: bool = setting(
        SWITCH, "Score pairs by their features' cosine, in classes not trained on.", False
    )


@dataclass(frozen=True)
class ClassifySettings(Settings):
    attention: bool = setting(SWITCH, "Also give attention weights, by view and cell.", False)
    per_group: bool = setting(
        SWITCH, "Give each group's count and share of every class, in place of the images.", False
    )
    where: bool = setting(
        SWITCH, "Add x and y: the pixel of the strongest evidence for the label.", False
    )


@dataclass(frozen=True)
class ShardSettings(Settings):
    shard: tuple[int, int] | None = setting(SHARD, "Do only share I of N; I counts from 0.")


@dataclass(frozen=True)
class ExtractSettings(Settings):
    scheduler: str | None = setting(
        TEXT._replace(metavar="ADDRESS"), "Compute on this Dask cluster."
    )
    part_size: int | None = setting(whole(1), "Images a resumable part. [default: up to 960]")


@dataclass(frozen=True)
class MemorySettings(Settings):
    memory: int | None = setting(
        BYTES, "Memory to stay within, such as 4G. [default: all there is]"
    )


@dataclass(frozen=True)
class DumpSettings(LimitSettings):
    format: str | None = setting(
        choice("tsv", "csv", "libsvm", "npy"), "[default: by --out, else tsv]"
    )
    only: str | None = setting(
        choice("ids", "labels", "features"), "Write just this. [default: all; in .npy, features]"
    )
    normalize: bool = setting(SWITCH, "Give counts as the heads see them.", False)
