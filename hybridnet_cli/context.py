"""The circumstances in which something is trained."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Context:
    seed: int = 0
    device: str = "cpu"
