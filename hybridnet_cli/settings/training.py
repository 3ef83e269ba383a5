"""Settings of whatever trains by gradient descent."""

from dataclasses import dataclass

from hybridnet_cli.settings.fields import POSITIVE, TEXT, Settings, setting, whole


@dataclass(frozen=True)
class TrainingSettings(Settings):
    epochs: int | None = setting(whole(1), "Passes over the data. [default: by the set's size]")
    batch_size: int | None = setting(whole(2), "Images a step. [default: by the set's size]")
    learning_rate: float | None = setting(POSITIVE, "The peak rate. [default: by the network]")


@dataclass(frozen=True)
class DeviceSettings(Settings):
    device: str = setting(TEXT, "Where to compute: cpu, cuda, cuda:N or mps.", "cpu")
