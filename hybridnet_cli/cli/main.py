"""The `hybridnet` command: its messages, signals and exit status."""

import logging
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

import click

from hybridnet_cli import __version__
from hybridnet_cli.cli import building, using
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.progress import log


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(128 + signal.SIGPIPE)
        except HybridNetError as error:
            _fail(str(error), 2 if isinstance(error, SettingsError) else 1)
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
        except MemoryError:
            _fail("out of memory; use fewer images (--limit) or features (--size, --reduce)", 1)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"hybridnet: error: {message}", err=True)
    sys.exit(status)


@click.group(
    "hybridnet",
    cls=Commands,
    commands=[using.COMMANDS[0], *building.COMMANDS, *using.COMMANDS[1:]],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  hybridnet run sample_data/train --test sample_data/test",
)
@click.version_option(__version__)
@click.option("--quiet", "-q", is_flag=True, envvar="HYBRIDNET_QUIET", help="Only warn and fail.")
def hybridnet(quiet: bool) -> None:
    """Turn a set of images into a classifier in seconds, on a CPU, from few labels.

    A setting comes from its flag, else its HYBRIDNET_* variable, else --config, else --preset.
    """
    log.setLevel(logging.WARNING if quiet else logging.INFO)


def main() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Spares torch most of its page faults.
    warnings.filterwarnings("ignore", module="PIL")  # Its faults come as errors that name the file.
    warnings.filterwarnings("ignore", "Glyph .* missing from font")  # The figure shows a box.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    log.addHandler(logging.StreamHandler())
    for number in (signal.SIGINT, signal.SIGTERM):
        # Leaving by an exception lets unfinished files be removed.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    hybridnet(prog_name="hybridnet")
