"""The `hybridnet` command: its messages, signals and exit status."""

import atexit
import errno
import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import click

from hybridnet_cli import __version__
from hybridnet_cli.cli import building, using
from hybridnet_cli.cli.help import SectionedGroup
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.limits import keep_freed_memory
from hybridnet_cli.runtime.progress import details, log

WRITE_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF


class Commands(SectionedGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _exit_status():  # --help and --version print from here.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_status():
            super().invoke(ctx)
            sys.stdout.flush()


@contextmanager
def _exit_status() -> Iterator[None]:
    """Turn an error into one line and an exit status."""
    try:
        yield
    except BrokenPipeError:
        _drop_output()
        sys.exit(128 + signal.SIGPIPE)
    except HybridNetError as error:
        _fail(str(error), 2 if isinstance(error, SettingsError) else 1)
    except OSError as error:
        if error.filename or error.errno not in WRITE_ERRORS:
            _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
        _drop_output()  # Every other writer names its own file.
        _fail(f"standard output: it cannot be written: {error.strerror}", 1)
    except MemoryError:
        _fail("out of memory; use fewer images (--limit) or features (--size, --reduce)", 1)


def _drop_output() -> None:
    """Keep Python from trying to write the rest at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int) -> NoReturn:
    one_line = message.replace("\n", r"\n").replace("\r", r"\r")
    click.echo(f"hybridnet: error: {one_line}", err=True)
    sys.exit(status)


@click.group(
    name="hybridnet",
    cls=Commands,
    sections={
        "Make and use a classifier": [using.run, using.classify, using.evaluate, using.export],
        "Get better labels": [using.suggest, using.audit],
        "Look inside": [using.plot, using.info, using.dump],
        "The steps of run, for pipelines and clusters": building.COMMANDS,
    },
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Each command has its own --help. A setting comes from its flag, else its HYBRIDNET_* "
    "variable, else --config, else --preset.",
)
@click.version_option(__version__)
@click.option("--quiet", "-q", is_flag=True, envvar="HYBRIDNET_QUIET", help="Only warn and fail.")
@click.option(
    "--verbose", "-v", is_flag=True, envvar="HYBRIDNET_VERBOSE", help="Show every step of run."
)
def hybridnet(quiet: bool, verbose: bool) -> None:
    """Turn a folder of images into a classifier in seconds, on a CPU, from few labels.

    To start, put each class in a folder of its own, such as photos/good and photos/cracked. Then
    train a model, which also tells you how accurate it is, and use it:

    \b
      hybridnet run photos
      hybridnet classify new-photos --model hybridnet-run/model.h5
    """
    # The log goes to standard error for as long as the command runs.
    handler, context = logging.StreamHandler(), click.get_current_context()
    handler.addFilter(lambda record: verbose or record.name != details.name)
    context.call_on_close(partial(log.removeHandler, handler))
    context.call_on_close(partial(log.setLevel, log.level))
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)


def _repeat_lost_signal(lost: Any) -> None:
    """Python drops an exception that a signal's handler raises within a finaliser."""
    if lost.exc_type is SystemExit:
        threading.Timer(0.01, os.kill, [os.getpid(), lost.exc_value.code - 128]).start()
    else:
        sys.__unraisablehook__(lost)


def start() -> None:
    """Set the process up, and run the command."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Spares torch most of its page faults.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # We use our own, so it need start none.
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")  # threadpoolctl cannot limit Accelerate.
    keep_freed_memory()
    # Imports make many objects and no garbage. Looking through them is a tenth of a small job.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # The decoders' faults come as errors that name the file.
    warnings.filterwarnings("ignore", module="PIL|pydicom|openpyxl")
    for library in "tifffile", "pydicom", "imagecodecs":
        logging.getLogger(library).disabled = True
    warnings.filterwarnings("ignore", "Glyph .* missing from font")  # The figure shows a box.
    # A stream that was closed gets a stand-in, or the next file to be opened would take its place.
    # Input then has nothing to read, results cannot be written, and messages go nowhere.
    for name, access in ("stdin", os.O_RDONLY), ("stdout", os.O_RDONLY), ("stderr", os.O_WRONLY):
        if getattr(sys, name) is None:
            mode = "r" if name == "stdin" else "w"
            setattr(sys, name, os.fdopen(os.open(os.devnull, access), mode))
    # Buffered even under PYTHONUNBUFFERED, where a short write to a full disk would go unnoticed.
    sys.stdout = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    sys.unraisablehook = _repeat_lost_signal
    hybridnet(prog_name="hybridnet")
