"""Every network is trained by this loop, which runs AdamW under a one-cycle schedule."""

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
from hybridnet_cli.runtime.training.micro_batches import set_gradients, training_threads
from hybridnet_cli.settings.training import TrainingSettings

# Training holds this many arrays the size of the weights: they themselves, their gradients, the
# optimizer's moments and temporaries.
WEIGHT_COPIES = 6
# The learning rate rises over this share of the steps, and falls over the rest.
WARM_UP_SHARE = 0.25

# By default, the batch shrinks within these limits until an epoch has this many steps. Larger
# batches take less time for each image, but give a small set few steps.
MAX_BATCH = 256
MIN_BATCH = 32
STEPS_PER_EPOCH = 20

# Training has diverged if an epoch's loss is this many times the loss of the untrained network. In
# the middle of the cycle the loss may rise far and still come down, but not in the last epoch.
MAX_LOSS_RATIO = 1000
MAX_FINAL_LOSS_RATIO = 2

# Epochs that are too short to be worth a checkpoint go without. None is saved before this many
# seconds have passed, and saving takes at most this share of the time.
MIN_SECONDS_BEFORE_SAVING = 0.5
MAX_SAVING_SHARE = 0.05


@dataclass(frozen=True)
class Schedule:
    """The way in which a kind of network trains, unless the settings say otherwise."""

    rate: float  # the peak learning rate
    decay: float  # the weight decay
    # Training lasts for at least this many epochs, and at least this many steps.
    epochs: int
    steps: int


def require_trainable(weights: int, flag: str) -> None:
    """Refuse a network with so many weights that its training could not fit in memory."""
    require_memory(4 * WEIGHT_COPIES * weights, f"training {weights:,} weights", f"lower {flag}")


def train_network(
    task: str,
    module: torch.nn.Module,
    loss_of: Callable[[Array], torch.Tensor],
    count: int,
    schedule: Schedule,
    settings: TrainingSettings,
    context: Context,
    reference_loss: float | None = None,
) -> list[float]:
    """Train a module on `count` examples, and return each epoch's mean loss.

    `loss_of` takes the indices of some of the examples, and returns their mean loss. Divergence is
    judged against `reference_loss`, which by default is the loss of the first batch.
    """
    default_batch_size = min(MAX_BATCH, max(MIN_BATCH, count // STEPS_PER_EPOCH))
    batch_size = settings.batch_size or default_batch_size
    steps_per_epoch = max(1, count // batch_size)
    epochs = settings.epochs or max(schedule.epochs, ceil(schedule.steps / steps_per_epoch))
    peak_rate = settings.learning_rate or schedule.rate

    module.train()
    parameters = list(module.parameters())
    optimizer = torch.optim.AdamW(parameters, weight_decay=schedule.decay, fused=True)
    checkpointer = _Checkpointer(task, module, optimizer, context.checkpoints)
    losses, initial_loss = checkpointer.restore()

    with progress(task, epochs, "epochs") as advance, training_threads() as threaded_map:
        advance(len(losses))
        for epoch in range(len(losses), epochs):
            # Each epoch has its own seed, so that a resumed run draws the same numbers.
            random = np.random.default_rng([context.seed, epoch])
            epoch_batches = np.array_split(random.permutation(count), steps_per_epoch)
            total_loss = 0.0
            for step, batch in enumerate(epoch_batches):
                share_done = (epoch * steps_per_epoch + step + 0.5) / (epochs * steps_per_epoch)
                optimizer.param_groups[0]["lr"] = peak_rate * _one_cycle(share_done)
                loss = set_gradients(parameters, loss_of, batch, random, threaded_map)
                optimizer.step()
                total_loss += loss
                if epoch == 0 and step == 0:
                    initial_loss = reference_loss or loss

            losses.append(total_loss / steps_per_epoch)
            _require_descent(task, losses, initial_loss, is_last_epoch=epoch + 1 == epochs)
            checkpointer.save(losses, initial_loss)
            advance()

    module.eval()
    module.zero_grad()
    return losses


class _Checkpointer:
    """The keeper of the state of training, which it saves and restores between epochs."""

    def __init__(
        self,
        task: str,
        module: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        checkpoints: Checkpoints | None,
    ) -> None:
        self.task = task
        self.module = module
        self.optimizer = optimizer
        self.checkpoints = checkpoints
        self.next_save_time = time.monotonic() + MIN_SECONDS_BEFORE_SAVING

    def restore(self) -> tuple[list[float], float]:
        """Load any checkpoint, and return the losses of its epochs and the loss before them."""
        saved = self.checkpoints.load(self.task) if self.checkpoints else None
        if not saved:
            return [], 0

        load_arrays(self.module, saved.arrays)
        optimizer_state = self.optimizer.state_dict()
        for key, array in saved.arrays.items():
            if key.startswith("optimizer/"):
                _, parameter_number, name = key.split("/")
                parameter_state = optimizer_state["state"].setdefault(int(parameter_number), {})
                parameter_state[name] = torch.from_numpy(array)
        self.optimizer.load_state_dict(optimizer_state)

        losses = saved.settings["losses"]
        log.info(f"{self.task}: resuming after epoch {len(losses)}")
        return losses, saved.settings["untrained"]

    def save(self, losses: list[float], initial_loss: float) -> None:
        """Save a checkpoint, if one is due."""
        start_time = time.monotonic()
        if not self.checkpoints or start_time < self.next_save_time:
            return

        arrays = state_arrays(self.module)
        for parameter_number, parameter_state in self.optimizer.state_dict()["state"].items():
            for name, value in parameter_state.items():
                arrays[f"optimizer/{parameter_number}/{name}"] = value.cpu().numpy()
        settings = {"losses": losses, "untrained": initial_loss}
        self.checkpoints.save(self.task, Parameters(settings, arrays))

        duration = time.monotonic() - start_time
        self.next_save_time = start_time + duration / MAX_SAVING_SHARE


def _one_cycle(share_done: float) -> float:
    """Return the learning rate as a share of its peak: a linear rise, and then a cosine fall."""
    if share_done < WARM_UP_SHARE:
        return share_done / WARM_UP_SHARE
    return (1 + cos(pi * (share_done - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))) / 2


def _require_descent(
    task: str, losses: list[float], initial_loss: float, is_last_epoch: bool
) -> None:
    """Stop training if it has diverged."""
    max_ratio = MAX_FINAL_LOSS_RATIO if is_last_epoch else MAX_LOSS_RATIO
    if not isfinite(losses[-1]) or losses[-1] > initial_loss * max_ratio:
        raise HybridNetError(
            f"{task}: the loss diverged, from {initial_loss:.3g} to {losses[-1]:.3g} in epoch "
            f"{len(losses)}; lower --learning-rate"
        )


def state_arrays(module: torch.nn.Module) -> dict[str, Array]:
    """Return a module's weights and buffers as arrays, with slashes for the dots in their names."""
    state = module.state_dict()
    return {name.replace(".", "/"): tensor.cpu().numpy() for name, tensor in state.items()}


def load_arrays(module: torch.nn.Module, arrays: dict[str, Array]) -> None:
    """Load what `state_arrays` gave into a module. Any other arrays are ignored."""
    state = {name: torch.from_numpy(arrays[name.replace(".", "/")]) for name in module.state_dict()}
    module.load_state_dict(state)
