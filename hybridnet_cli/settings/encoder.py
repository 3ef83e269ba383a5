"""Settings of the Discriminative Encoder and its baselines."""

from dataclasses import dataclass

from hybridnet_cli.settings.families import ENCODERS, FAMILIES
from hybridnet_cli.settings.fields import (
    FRACTION,
    PATHS,
    SWITCH,
    Settings,
    choice,
    listed,
    repeated,
    setting,
    whole,
)
from hybridnet_cli.settings.training import TrainingSettings


@dataclass(frozen=True)
class EncoderSettings(TrainingSettings):
    net: str = setting(choice(*ENCODERS), "The encoder, or one of its baselines.", "discriminative")
    layers: tuple[int, ...] = setting(
        listed(whole(1)), "Layer sizes; the narrowest is the code.", (400, 200, 64)
    )
    noise: float = setting(FRACTION, "The share of input pixels blanked in training.", 0.2)
    stack: bool = setting(SWITCH, "Train the layers one at a time before all together.", False)


@dataclass(frozen=True)
class EncoderSources(Settings):
    ideal: tuple[str, ...] = setting(
        repeated("medoid|mean|CLASS=IMAGE"),
        "What a class's images are mapped to; may be repeated. [default: mean]",
        (),
    )
    unlabelled: tuple[str, ...] = setting(
        PATHS, "More images, without labels; may be repeated.", ()
    )


@dataclass(frozen=True)
class NetChoice(Settings):
    net: str = setting(
        choice(*FAMILIES), "The kind of features; hybrid is pcanet and tfnet together.", "hybrid"
    )
