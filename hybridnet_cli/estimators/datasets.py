"""Rows and their targets as a torch Dataset."""

from typing import Any

import torch
from torch.utils.data import Dataset

from hybridnet_cli.runtime.arrays import Array


class Pairs(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, rows: Any, targets: Array) -> None:
        self.rows, self.targets = rows, targets

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.from_numpy(self.rows[index]), int(self.targets[index])
