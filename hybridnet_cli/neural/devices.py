"""Where torch runs, and on how many threads."""

import torch

from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.parallel import thread_count


def open_device(name: str) -> torch.device:
    """The device of this name, if the machine has it."""
    torch.set_num_threads(thread_count())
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
