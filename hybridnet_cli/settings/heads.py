"""Settings of the heads."""

from dataclasses import dataclass

from hybridnet_cli.settings.fields import (
    FRACTION,
    POSITIVE,
    SWITCH,
    Settings,
    choice,
    listed,
    setting,
    whole,
)
from hybridnet_cli.settings.training import TrainingSettings


@dataclass(frozen=True)
class HeadSettings(Settings):
    balance: bool = setting(
        SWITCH, "Let every class weigh the same, however few its images.", False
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
    components: int = setting(whole(1), "Components a cell that the head keeps of counts.", 100)


@dataclass(frozen=True)
class NeuralSettings(TrainingSettings, ReducingSettings):
    validation: float = setting(FRACTION, "The share held out for a score; 0 skips it.", 0.1)


@dataclass(frozen=True)
class AttentionSettings(NeuralSettings):
    fusion: str = setting(
        choice("cells", "paper", "mean"),
        "Attend over embedded cells, over views as in Algorithm 3, or weigh cells alike.",
        "cells",
    )
    dim: int = setting(whole(1), "The length d of the attention's context vector.", 50)


@dataclass(frozen=True)
class MlpSettings(NeuralSettings):
    hidden: tuple[int, ...] = setting(listed(whole(1), empty=True), "Hidden layer sizes.", (256,))


@dataclass(frozen=True)
class KnnSettings(ReducingSettings):
    k: int = setting(whole(1), "Neighbours that vote.", 3, short="-k")


HEADS: dict[str, type[Settings]] = {
    "svm": SvmSettings,
    "attn": AttentionSettings,
    "knn": KnnSettings,
    "mlp": MlpSettings,
}


@dataclass(frozen=True)
class HeadChoice(Settings):
    head: str = setting(choice(*HEADS), "The classifier, where no search chooses it.", "svm")
