"""AdamW, with the step of a large network cut into slices for the threads."""

from collections.abc import Iterable

from torch import Tensor
from torch.optim.adamw import adamw

from hybridnet_cli.runtime.threads import thread_count
from hybridnet_cli.runtime.training.pieces import Map

SLICE = 2**17  # weights
STATE = "step", "exp_avg", "exp_avg_sq"


class AdamW:
    def __init__(self, parameters: Iterable[Tensor], decay: float) -> None:
        self.parameters, self.decay = list(parameters), decay
        self.state = {  # as a checkpoint keeps it
            f"optimizer/{number}/{name}": each.new_zeros(() if name == "step" else each.shape)
            for number, each in enumerate(self.parameters)
            for name in STATE
        }

    def step(self, rate: float, gradients: list[tuple[Tensor, ...]], in_threads: Map) -> None:
        """Move the parameters along the sum of several sets of gradients."""
        slices: list[list[Tensor]] = []
        for number, each in enumerate(self.parameters):
            step, *moments = (self.state[f"optimizer/{number}/{name}"] for name in STATE)
            wholes = each.detach(), *moments, *(share[number] for share in gradients)
            cut = (w.reshape(-1).split(SLICE if each.is_cpu else each.numel()) for w in wholes)
            slices += [[step.clone(), *parts] for parts in zip(*cut, strict=True)]
            step += 1

        def update(some: list[list[Tensor]]) -> None:
            steps, weights, means, squares, total, *others = map(list, zip(*some, strict=True))
            for other in others:
                for sum_so_far, more in zip(total, other, strict=True):
                    sum_so_far += more
            adamw(
                *(weights, total, means, squares, [], steps),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=self.decay,
                eps=1e-8,
                maximize=False,
            )

        size = sum(each.numel() for each in self.parameters if each.is_cpu)
        if (tasks := min(thread_count(), size // (2 * SLICE))) > 1:
            list(in_threads(update, (slices[first::tasks] for first in range(tasks))))
        else:
            update(slices)
