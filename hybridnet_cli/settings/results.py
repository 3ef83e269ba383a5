"""Settings of how a model is scored, and of what the commands report."""

from dataclasses import dataclass

from hybridnet_cli.settings.fields import (
    FRACTION,
    PATH,
    POSITIVE,
    SWITCH,
    TEXT,
    Settings,
    choice,
    integer,
    setting,
)
from hybridnet_cli.settings.sources import LimitSettings


@dataclass(frozen=True)
class ProtocolSettings(Settings):
    """How `run` divides the images between training and scoring."""

    folds: int | None = setting(
        integer(2, 1000),
        "Score by cross-validation with this many folds. [default: 5. With 4,000 images or more, "
        "a neural classifier or an encoder, a fifth of the images is held out instead]",
    )
    holdout: float | None = setting(
        FRACTION, "Set this share of the images aside, and score on them. 0 scores nothing."
    )
    train_per_class: int | None = setting(
        integer(1), "Train on this many images of each class. Without --test, score on the rest."
    )
    trials: int = setting(
        integer(1, 10_000), "Repeat the run with this many seeds, each with its own split.", 1
    )


@dataclass(frozen=True)
class TopSettings(Settings):
    """How many classes are reported for an image."""

    top: int | None = setting(integer(1), "Report the N most likely classes.")


@dataclass(frozen=True)
class ColumnSettings(TopSettings):
    """The optional columns of a table of predictions."""

    probabilities: bool = setting(SWITCH, "Add the probability that each label is right.", False)


@dataclass(frozen=True)
class RejectSettings(Settings):
    """When a model declines to label an image, or fails a part."""

    reject: bool | None = setting(
        SWITCH,
        "By default, an image gets no label only where that could only be a guess. --reject is "
        "stricter, and gives none to any unfamiliar image. --no-reject labels every image.",
    )
    min_probability: float | None = setting(
        FRACTION, "Give no label whose probability is lower than this."
    )
    threshold: float | None = setting(
        POSITIVE,
        "With a good class, fail a part whose score is above this. A lower value finds more "
        "faults, and raises more false alarms. With objects, report those whose score is at least "
        "this. [default: 1; for objects, the model's own]",
    )

    @property
    def asks_to_reject(self) -> bool:
        """Whether the user asked for more rejections than the default gives."""
        return bool(self.reject) or self.min_probability is not None


@dataclass(frozen=True)
class PredictSettings(RejectSettings):
    """The options of `Model.predict`."""

    attention: bool = setting(
        SWITCH, "For a model from train-attn, add the attention weight of each region.", False
    )
    where: bool = setting(
        SWITCH, "Add x and y: the pixel with the strongest evidence for the label.", False
    )


@dataclass(frozen=True)
class RegionSettings(Settings):
    """The parts of each image that are labelled, in place of the whole."""

    regions: str | None = setting(
        PATH,
        "Label the objects that another tool has found. Give a file or a folder of their boxes, or "
        "of their label masks, as from Cellpose or StarDist.",
    )
    tiles: int | None = setting(
        integer(4), "Cut each image into squares of N pixels, and label each."
    )


@dataclass(frozen=True)
class CountSettings(Settings):
    """Whether predictions are counted by group."""

    per_group: bool = setting(
        SWITCH,
        "Give the count and share of every class in each group, instead of a row for each image. "
        "For objects or tiles, each image is a group.",
        False,
    )


@dataclass(frozen=True)
class SortSettings(Settings):
    """The place of the sorted copies."""

    sort_into: str | None = setting(
        PATH._replace(metavar="FOLDER"),
        "Copy each image into this folder, in a subfolder for its label or else in _no_label. No "
        "file is moved or overwritten.",
    )


@dataclass(frozen=True)
class PairSettings(Settings):
    """Whether `evaluate` scores pairs of images."""

    verification: bool = setting(
        SWITCH,
        "Score how well the features tell whether two images are of the same class. Classes that "
        "were trained on are left out.",
        False,
    )


@dataclass(frozen=True)
class ReportSettings(Settings):
    """The place of the HTML page."""

    report: str | None = setting(PATH, "Also write the results as an HTML page with this name.")


@dataclass(frozen=True)
class PlotSettings(Settings):
    """The options of `plot`."""

    class_: str | None = setting(
        TEXT._replace(metavar="NAME"),
        "The class whose evidence a heat map shows. [default: each image's predicted class]",
    )


@dataclass(frozen=True)
class DumpSettings(LimitSettings):
    """The options of `dump`."""

    format: str | None = setting(
        choice("tsv", "csv", "libsvm", "npy"),
        "The format to write. [default: that of --out's extension, or else tsv]",
    )
    only: str | None = setting(
        choice("ids", "labels", "features"),
        "Write only this part. [default: everything, but in .npy only the features]",
    )
    normalize: bool = setting(SWITCH, "Normalise the features as the classifiers do.", False)


@dataclass(frozen=True)
class SuggestSettings(Settings):
    """The options of `suggest`."""

    count: int = setting(integer(1, 2000), "How many images to suggest.", 20)
