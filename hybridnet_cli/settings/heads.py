"""Settings of the heads: the classifiers that are trained on features."""

from dataclasses import dataclass
from typing import ClassVar

from hybridnet_cli.settings.fields import (
    FRACTION,
    POSITIVE,
    SWITCH,
    Settings,
    choice,
    integer,
    listed,
    setting,
)
from hybridnet_cli.settings.training import TrainingSettings


@dataclass(frozen=True)
class HeadSettings(Settings):
    """The settings that every head takes."""

    head: ClassVar[str]  # its name, as --head gives it

    balance: bool | None = setting(
        SWITCH,
        "Give every class the same weight, however few images it has. --no-balance aims only at "
        "the fewest mistakes. [default: favour rare classes, at up to one false alarm in twenty]",
    )

    @property
    def reports_validation(self) -> bool:
        """Whether the head's accuracy on held-out images is reported, and kept in its file."""
        return False


@dataclass(frozen=True)
class SvmSettings(HeadSettings):
    """The settings of the linear SVM."""

    head = "svm"

    c: float | None = setting(POSITIVE, "The SVM's C. [default: chosen on the training images]")
    loss: str | None = setting(
        choice("hinge", "squares"),
        "Squared hinge loss, or least squares, which suits a few thousand images at most. "
        "[default: hinge, but squares when `run` weighs the views of so few images]",
    )

    @property
    def reports_validation(self) -> bool:
        return self.c is None


@dataclass(frozen=True)
class ReducingSettings(HeadSettings):
    """The settings of a head that first reduces its features to principal components."""

    components: int = setting(
        integer(1),
        "How many principal components k-NN and the neural classifiers keep of each image region.",
        100,
    )


@dataclass(frozen=True)
class KnnSettings(ReducingSettings):
    """The settings of the nearest-neighbour head."""

    head = "knn"

    k: int = setting(integer(1), "How many neighbours vote.", 3, short="-k")


@dataclass(frozen=True)
class NeuralSettings(TrainingSettings, ReducingSettings):
    """The settings of a head that is a neural network."""

    validation: float = setting(
        FRACTION, "The share of the images to hold out for validation. 0 skips validation.", 0.1
    )

    @property
    def reports_validation(self) -> bool:
        return True


@dataclass(frozen=True)
class AttentionSettings(NeuralSettings):
    """The settings of the attention head."""

    head = "attn"

    fusion: str = setting(
        choice("cells", "paper", "mean"),
        "Attend over image regions (cells), attend over whole views (paper), or give every region "
        "the same weight (mean).",
        "cells",
    )
    dim: int = setting(integer(1), "The length d of the attention's context vector.", 50)


@dataclass(frozen=True)
class MlpSettings(NeuralSettings):
    """The settings of the multilayer perceptron."""

    head = "mlp"

    hidden: tuple[int, ...] = setting(
        listed(integer(1), empty=True), "The sizes of the hidden layers.", (256,)
    )


HEADS: dict[str, type[HeadSettings]] = {
    group.head: group for group in (SvmSettings, AttentionSettings, KnnSettings, MlpSettings)
}


@dataclass(frozen=True)
class HeadChoice(Settings):
    """The choice of a head."""

    head: str = setting(choice(*HEADS), "The classifier to train on the features.", "svm")
