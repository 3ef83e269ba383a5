"""A context holds the seed and the resources of a training job. Only the seed shapes the result."""

from dataclasses import dataclass
from typing import Protocol

from hybridnet_cli.runtime.arrays import Parameters


class Checkpoints(Protocol):
    """A place for the state of each named task of a job, from which the job can resume."""

    def load(self, task: str) -> Parameters | None:
        """Return the task's latest state, or None if it has saved none."""

    def save(self, task: str, state: Parameters) -> None:
        """Keep this as the task's latest state."""


@dataclass(frozen=True)
class Context:
    """The seed of a training job, and the resources that it may use."""

    seed: int = 0
    device: str = "cpu"
    memory: int | None = None  # in bytes; by default, what the machine allows
    checkpoints: Checkpoints | None = None
