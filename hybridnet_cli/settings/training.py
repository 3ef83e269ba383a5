"""Settings of training by gradient descent, for the neural heads and the encoders."""

from dataclasses import dataclass

from hybridnet_cli.settings.fields import POSITIVE, Settings, integer, setting


@dataclass(frozen=True)
class TrainingSettings(Settings):
    """How long and how fast a neural network trains."""

    epochs: int | None = setting(
        integer(1), "How many passes to make over the images. [default: depends on their number]"
    )
    batch_size: int | None = setting(
        integer(2), "How many images each step takes. [default: depends on their number]"
    )
    learning_rate: float | None = setting(
        POSITIVE, "The highest learning rate of the schedule. [default: depends on the network]"
    )
