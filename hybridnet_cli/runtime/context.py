"""The seed and the resources of a training job. Only the seed shapes the result."""

from dataclasses import dataclass
from typing import Protocol

from hybridnet_cli.runtime.arrays import Parameters


class Checkpoints(Protocol):
    """Keeps the state of each named task of one job, for when the job is run again."""

    def load(self, task: str) -> Parameters | None: ...

    def save(self, task: str, state: Parameters) -> None: ...


@dataclass(frozen=True)
class Context:
    seed: int = 0
    device: str = "cpu"
    memory: int | None = None  # bytes; by default, what the machine allows
    checkpoints: Checkpoints | None = None
