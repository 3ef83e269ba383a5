"""These functions choose where torch runs, and with what settings.

The caller's own settings of torch are restored afterwards.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.threads import process_wide

CPU = torch.device("cpu")


def open_device(name: str) -> torch.device:
    """Return the device of this name, or refuse if the machine does not have it."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise SettingsError(f"--device must be cpu, cuda, cuda:N or mps, not {name!r}") from None
    if device.type == "cpu":
        return device

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    has_type = accelerator is not None and accelerator.type == device.type
    count = torch.accelerator.device_count() if has_type else 0
    if (device.index or 0) >= count:
        raise HybridNetError(
            f"--device {name}: torch {torch.__version__} finds {count or 'no'} such devices here; "
            "use --device cpu, or a machine that has this device and a build of torch for it"
        )
    return device


@process_wide
@contextmanager
def _plain_float32() -> Iterator[int]:
    """Keep torch from using TF32, bfloat16 or float64 in place of float32.

    It yields the caller's thread count.
    """
    backends: Any = torch.backends
    operations = [
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    ]
    old_precisions = [operation.fp32_precision for operation in operations]
    old_dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        for operation in operations:
            operation.fp32_precision = "ieee"
        yield torch.get_num_threads()
    finally:
        torch.set_default_dtype(old_dtype)
        for operation, old_precision in zip(operations, old_precisions, strict=True):
            # The old value may have been inherited from a wider setting, which "none" restores.
            operation.fp32_precision = "none"
            if operation.fp32_precision != old_precision:
                operation.fp32_precision = old_precision


@contextmanager
def using_torch() -> Iterator[None]:
    """Compute in float32, and on the calling thread alone. Such blocks must not be nested.

    torch's own threads round sums differently for each thread count, and hang after a fork.
    """
    default_to_cpu = nullcontext() if torch.get_default_device() == CPU else CPU
    with (
        _plain_float32() as callers_thread_count,
        default_to_cpu,
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        torch.inference_mode(False),
    ):
        use_one_thread()
        try:
            yield
        finally:
            torch.set_num_threads(callers_thread_count)


def use_one_thread() -> None:
    """Have torch do this thread's work without threads of its own."""
    torch.get_num_threads()  # A thread's first use of torch resets its count, so let that be now.
    torch.set_num_threads(1)


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the generators of the CPU and of this device within the block, and touch no other."""
    if device.type == "cpu":
        forked_generators = torch.random.fork_rng([], device_type="cuda")
    else:
        forked_generators = torch.random.fork_rng([device], device_type=device.type)

    with forked_generators:
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield
