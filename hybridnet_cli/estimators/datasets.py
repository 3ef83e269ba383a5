"""This is the torch Dataset of `FeatureStore`. It is apart so that torch is imported late."""

from typing import Any

import torch
from torch.utils.data import Dataset

from hybridnet_cli.runtime.arrays import Array


class FeatureDataset(Dataset[tuple[torch.Tensor, int]]):
    """A dataset whose items are an image's features and the index of its class."""

    def __init__(self, features: Any, targets: Array) -> None:
        self.features = features
        self.targets = targets

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.from_numpy(self.features[index]), int(self.targets[index])
