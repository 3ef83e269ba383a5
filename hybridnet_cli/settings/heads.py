"""Settings of the heads."""

from dataclasses import dataclass
from typing import Any

from hybridnet_cli.settings.fields import (
    FRACTION,
    POSITIVE,
    SWITCH,
    Parser,
    Settings,
    choice,
    listed,
    setting,
    whole,
)
from hybridnet_cli.settings.training import TrainingSettings


def _class_and_share(value: Any) -> tuple[str, float]:
    name, share = value.rsplit("=", 1) if isinstance(value, str) else value
    if not str(name).strip() or not 0 < float(share) <= 1:
        raise ValueError
    return str(name).strip(), float(share)


RECALL = Parser(
    "CLASS=R",
    "a class and a share above 0 and up to 1, such as crack=0.95",
    _class_and_share,
    show=lambda pair: "{}={}".format(*pair),
)


@dataclass(frozen=True)
class HeadSettings(Settings):
    balance: bool = setting(
        SWITCH, "Let every class weigh the same, however few its images.", False
    )
    min_recall: tuple[str, float] | None = setting(
        RECALL,
        "Find at least this share of one class, as in crack=0.95, at the cost of false alarms.",
    )


@dataclass(frozen=True)
class SvmSettings(HeadSettings):
    c: float | None = setting(POSITIVE, "The SVM's C. [default: chosen on the training data]")
    loss: str = setting(
        choice("hinge", "squares"),
        "Squared hinge, or least squares, which is for a few thousand images at most.",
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
