"""Where torch runs, and in what state. The caller's own settings of torch come back afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.threads import process_wide

CPU = torch.device("cpu")


def open_device(name: str) -> torch.device:
    """The device of this name, if the machine has it."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise SettingsError(f"--device must be cpu, cuda, cuda:N or mps, not {name!r}") from None
    if device.type != "cpu":
        present = torch.accelerator.current_accelerator(check_available=True)
        count = torch.accelerator.device_count() if present and present.type == device.type else 0
        if (device.index or 0) >= count:
            raise HybridNetError(
                f"--device {name}: torch {torch.__version__} finds {count or 'no'} such devices "
                "here; use --device cpu, or a machine and a torch build that have one"
            )
    return device


@process_wide
@contextmanager
def _plain_float32() -> Iterator[int]:
    """No TF32, bfloat16 or float64 in place of float32. Yields the caller's thread count."""
    backends: Any = torch.backends
    on_cpu = backends.mkldnn
    operations = backends.cuda.matmul, backends.cudnn.conv, on_cpu.matmul, on_cpu.conv
    precisions = [operation.fp32_precision for operation in operations]
    dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        for operation in operations:
            operation.fp32_precision = "ieee"
        yield torch.get_num_threads()
    finally:
        torch.set_default_dtype(dtype)
        for operation, precision in zip(operations, precisions, strict=True):
            operation.fp32_precision = "none"  # Inherit, if that is where the value came from.
            if operation.fp32_precision != precision:
                operation.fp32_precision = precision


@contextmanager
def using_torch() -> Iterator[None]:
    """Compute in float32 and on the calling thread alone. Blocks must not be nested.

    torch's own threads round sums differently for each thread count, and hang after a fork.
    """
    on_cpu = nullcontext() if torch.get_default_device() == CPU else CPU
    with (
        _plain_float32() as threads,
        on_cpu,
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        torch.inference_mode(False),
    ):
        use_one_thread()
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def use_one_thread() -> None:
    torch.get_num_threads()  # A thread's first use of torch resets its count, so let that be now.
    torch.set_num_threads(1)


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the CPU's generator and this device's within the block, and touch no other."""
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        torch.default_generator.manual_seed(seed)
        if others:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield
