"""The one training loop: AdamW under a one-cycle schedule."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, cos, isfinite, pi

import numpy as np
import torch

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array, Parameters
from hybridnet_cli.runtime.context import Checkpoints, Context
from hybridnet_cli.runtime.memory import require_memory
from hybridnet_cli.runtime.progress import log, progress
from hybridnet_cli.runtime.training.pieces import piece_threads, set_gradients
from hybridnet_cli.settings.training import TrainingSettings

WEIGHT_COPIES = 6  # in training: the weights, their gradients, the moments and temporaries
WARM_UP = 0.25  # The share of the steps over which the rate rises.
LARGEST_BATCH, SMALLEST_BATCH = 256, 32
STEPS_PER_EPOCH = 20  # The batch shrinks until an epoch has this many steps.
LEAST_SECONDS, SAVING_SHARE = 0.5, 0.05  # Epochs too short to be worth a checkpoint go without.


@dataclass(frozen=True)
class Schedule:
    """How a kind of network trains, unless the settings say otherwise."""

    rate: float
    decay: float
    epochs: int  # at least this many epochs,
    steps: int  # and at least this many steps


def require_trainable(weights: int, flag: str) -> None:
    """Refuse a network whose training could not fit in the memory."""
    require_memory(4 * WEIGHT_COPIES * weights, f"training {weights:,} weights", f"lower {flag}")


def train_network(
    task: str,
    module: torch.nn.Module,
    loss_of: Callable[[Array], torch.Tensor],
    count: int,
    schedule: Schedule,
    settings: TrainingSettings,
    context: Context,
) -> list[float]:
    """Minimise `loss_of(rows)` over batches of `count` rows. Returns each epoch's mean loss."""
    batch = settings.batch_size or min(LARGEST_BATCH, max(SMALLEST_BATCH, count // STEPS_PER_EPOCH))
    steps = max(1, count // batch)
    epochs = settings.epochs or max(schedule.epochs, ceil(schedule.steps / steps))
    peak = settings.learning_rate or schedule.rate
    parameters = list(module.train().parameters())
    optimizer = torch.optim.AdamW(parameters, weight_decay=schedule.decay, fused=True)
    checkpointer = _Checkpointer(task, module, optimizer, context.checkpoints)
    losses, untrained = checkpointer.restore()
    with progress(task, epochs, "epochs") as advance, piece_threads() as in_threads:
        advance(len(losses))
        for epoch in range(len(losses), epochs):
            # Each epoch has its own seed, so that it does not depend on how it was reached.
            random, total = np.random.default_rng([context.seed, epoch]), 0.0
            for step, rows in enumerate(np.array_split(random.permutation(count), steps)):
                done = (epoch * steps + step + 0.5) / (epochs * steps)
                optimizer.param_groups[0]["lr"] = peak * _one_cycle(done)
                total += set_gradients(parameters, loss_of, rows, random, in_threads)
                optimizer.step()
                if not losses and not step:
                    untrained = total
            losses.append(total / steps)
            _require_descent(task, losses, untrained, last=epoch + 1 == epochs)
            checkpointer.save(losses, untrained)
            advance()
    module.eval().zero_grad()
    return losses


class _Checkpointer:
    """Saves and restores the state of training, between epochs."""

    def __init__(
        self,
        task: str,
        module: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        checkpoints: Checkpoints | None,
    ) -> None:
        self.task, self.module, self.optimizer = task, module, optimizer
        self.checkpoints, self.due = checkpoints, time.monotonic() + LEAST_SECONDS

    def restore(self) -> tuple[list[float], float]:
        """The losses of the epochs that are done, and the loss before the first."""
        if not (saved := self.checkpoints and self.checkpoints.load(self.task)):
            return [], 0
        load_arrays(self.module, saved.arrays)
        state = self.optimizer.state_dict()
        for key, array in saved.arrays.items():
            if key.startswith("optimizer/"):
                _, number, name = key.split("/")
                state["state"].setdefault(int(number), {})[name] = torch.from_numpy(array)
        self.optimizer.load_state_dict(state)
        log.info(f"{self.task}: resuming after epoch {len(saved.settings['losses'])}")
        return saved.settings["losses"], saved.settings["untrained"]

    def save(self, losses: list[float], untrained: float) -> None:
        if not self.checkpoints or (start := time.monotonic()) < self.due:
            return
        arrays = state_arrays(self.module)
        for number, state in self.optimizer.state_dict()["state"].items():
            for name, value in state.items():
                arrays[f"optimizer/{number}/{name}"] = value.cpu().numpy()
        notes = {"losses": losses, "untrained": untrained}
        self.checkpoints.save(self.task, Parameters(notes, arrays))
        self.due = start + (time.monotonic() - start) / SAVING_SHARE


def _one_cycle(done: float) -> float:
    if done < WARM_UP:
        return done / WARM_UP
    return (1 + cos(pi * (done - WARM_UP) / (1 - WARM_UP))) / 2


def _require_descent(task: str, losses: list[float], untrained: float, last: bool) -> None:
    if not isfinite(losses[-1]) or losses[-1] > untrained * (2 if last else 1000):
        raise HybridNetError(
            f"{task}: the loss diverged, from {untrained:.3g} to {losses[-1]:.3g} in epoch "
            f"{len(losses)}; lower --learning-rate"
        )


def state_arrays(module: torch.nn.Module) -> dict[str, Array]:
    return {k.replace(".", "/"): v.cpu().numpy() for k, v in module.state_dict().items()}


def load_arrays(module: torch.nn.Module, arrays: dict[str, Array]) -> None:
    state = {key: torch.from_numpy(arrays[key.replace(".", "/")]) for key in module.state_dict()}
    module.load_state_dict(state)
