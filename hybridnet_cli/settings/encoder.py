"""Settings of the Discriminative Encoder and its baselines."""

from dataclasses import dataclass

from hybridnet_cli.settings.families import ENCODERS
from hybridnet_cli.settings.fields import (
    FRACTION,
    SWITCH,
    Settings,
    choice,
    integer,
    listed,
    repeated,
    setting,
)
from hybridnet_cli.settings.training import TrainingSettings


@dataclass(frozen=True)
class EncoderSettings(TrainingSettings):
    """The shape of an encoder, and how it is trained."""

    net: str = setting(choice(*ENCODERS), "The encoder, or one of its baselines.", "discriminative")
    layers: tuple[int, ...] = setting(
        listed(integer(1)), "The sizes of the layers. The narrowest is the code.", (400, 200, 64)
    )
    noise: float = setting(FRACTION, "The share of input pixels to blank during training.", 0.2)
    stack: bool = setting(SWITCH, "Train the layers one at a time, and then all together.", False)


@dataclass(frozen=True)
class IdealSettings(Settings):
    """The images that the Discriminative Encoder learns to map each class to."""

    ideal: tuple[str, ...] = setting(
        repeated("medoid|mean|CLASS=IMAGE"),
        "The image that a class's images are mapped to; may be repeated. [default: mean]",
        (),
    )
