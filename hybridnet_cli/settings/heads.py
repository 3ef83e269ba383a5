"""Settings of the heads."""

from dataclasses import dataclass
from typing import Any

from hybridnet_cli.settings.fields import (
    FRACTION,
    POSITIVE,
    SWITCH,
    TEXT,
    Parser,
    Settings,
    choice,
    listed,
    same_setting,
    setting,
    whole,
)
from hybridnet_cli.settings.training import TrainingSettings


def _class_and_share(value: Any) -> tuple[str, float]:
    """The empty name stands for any fault."""
    name, share = value if isinstance(value, list | tuple) else str(value).rpartition("=")[::2]
    if not 0 < float(share) <= 1:
        raise ValueError
    return str(name).strip(), float(share)


RECALL = Parser(
    "[CLASS=]R",
    "a share above 0 and up to 1, such as 0.95 or crack=0.95",
    _class_and_share,
    show=lambda pair: "{}={}".format(*pair) if pair[0] else str(pair[1]),
)


@dataclass(frozen=True)
class HeadSettings(Settings):
    balance: bool = setting(
        SWITCH, "Let every class weigh the same, however few its images.", False
    )
    min_recall: tuple[str, float] | None = setting(
        RECALL,
        "Find at least this share of one class, as in crack=0.95, or with --normal of all faults, "
        "at the cost of false alarms.",
    )


@dataclass(frozen=True)
class NormalSettings(Settings):
    normal: str | None = setting(
        TEXT._replace(metavar="CLASS"),
        "The good class. Any other is a fail, and an odd image of no known kind is an `anomaly`. "
        "[default: the class, if there is only one]",
    )


@dataclass(frozen=True)
class InspectionSettings(NormalSettings):
    max_false_alarms: float = setting(FRACTION, "The share of good images that may fail.", 0.05)
    min_recall: tuple[str, float] | None = same_setting(HeadSettings, "min_recall")


@dataclass(frozen=True)
class SvmSettings(HeadSettings):
    c: float | None = setting(POSITIVE, "The SVM's C. [default: chosen on the training data]")
    loss: str = setting(
        choice("hinge", "squares"),
        "Squared hinge, or least squares, which is for a few thousand images at most, and which "
        "`run` takes there when it weighs views.",
        "hinge",
    )


@dataclass(frozen=True)
class ReducingSettings(HeadSettings):
    components: int = setting(
        whole(1),
        "Principal components that k-NN and the neural classifiers keep of each image region.",
        100,
    )


@dataclass(frozen=True)
class NeuralSettings(TrainingSettings, ReducingSettings):
    validation: float = setting(FRACTION, "The share held out for a score; 0 skips it.", 0.1)


@dataclass(frozen=True)
class AttentionSettings(NeuralSettings):
    fusion: str = setting(
        choice("cells", "paper", "mean"),
        "Attend over image regions, over whole views as the paper does, or weigh regions alike.",
        "cells",
    )
    dim: int = setting(whole(1), "The length d of the attention's context vector.", 50)


@dataclass(frozen=True)
class MlpSettings(NeuralSettings):
    hidden: tuple[int, ...] = setting(listed(whole(1), empty=True), "Hidden layer sizes.", (256,))


@dataclass(frozen=True)
class KnnSettings(ReducingSettings):
    k: int = setting(whole(1), "Neighbours that vote.", 3, short="-k")


HEADS: dict[str, type[HeadSettings]] = {
    "svm": SvmSettings,
    "attn": AttentionSettings,
    "knn": KnnSettings,
    "mlp": MlpSettings,
}


@dataclass(frozen=True)
class HeadChoice(Settings):
    head: str = setting(choice(*HEADS), "The classifier.", "svm")
