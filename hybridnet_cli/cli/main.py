"""This is the `hybridnet` command itself, with its messages, signals and exit status."""

import atexit
import errno
import gc
import logging
import os
import signal
import stat
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import TextIOWrapper
from typing import Any, NoReturn, cast

import click

from hybridnet_cli import __version__
from hybridnet_cli.cli import building, using
from hybridnet_cli.cli.help import SectionedGroup
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.runtime.limits import keep_freed_memory
from hybridnet_cli.runtime.progress import details, log

# These errors come from a full disk, or from an output that is closed.
WRITE_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF
BROKEN_PIPE_STATUS = 141  # Shells report this for a program that SIGPIPE has ended.
# On a CPU and on Apple's GPUs, torch reports a lack of memory as a RuntimeError with these words.
FAILED_ALLOCATIONS = "DefaultCPUAllocator", "MPS backend out of memory"
MEMORY_ADVICE = "use fewer images (--limit) or features (--size, --reduce)"


class MainGroup(SectionedGroup):
    """The group of all the commands, which turns their errors into messages."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _reporting_errors():  # --help and --version print from here.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting_errors():
            super().invoke(ctx)
            sys.stdout.flush()


@contextmanager
def _reporting_errors() -> Iterator[None]:
    """Turn an error into one line and an exit status."""
    try:
        yield
    except HybridNetError as error:
        _fail(str(error), 2 if isinstance(error, SettingsError) else 1)
    except OSError as error:
        if error.filename:
            _fail(f"{error.filename}: {error.strerror}", 1)
        if _is_broken_pipe(error):
            _drop_output()
            sys.exit(BROKEN_PIPE_STATUS)
        if error.errno not in WRITE_ERRORS:
            _fail(str(error), 1)
        # This write was to standard output, because every other writer names its file.
        _drop_output()
        _fail(f"standard output: it cannot be written: {error.strerror}", 1)
    except MemoryError:
        _fail(f"out of memory; {MEMORY_ADVICE}", 1)
    except RuntimeError as error:
        torch = sys.modules.get("torch")  # If it was never imported, the error is not torch's.
        if torch and isinstance(error, torch.OutOfMemoryError):
            _fail(f"the device is out of memory; {MEMORY_ADVICE}, or give --device cpu", 1)
        if any(words in str(error) for words in FAILED_ALLOCATIONS):
            _fail(f"out of memory; {MEMORY_ADVICE}", 1)
        raise


def _is_broken_pipe(error: OSError) -> bool:
    if os.name == "nt" and error.strerror == os.strerror(errno.EINVAL):
        # That is all that Windows says of a pipe whose reader has gone.
        return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)


def _drop_output() -> None:
    """Keep Python from trying to write the rest of standard output at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int) -> NoReturn:
    one_line = message.replace("\n", r"\n").replace("\r", r"\r")
    click.echo(f"hybridnet: error: {one_line}", err=True)
    sys.exit(status)


@click.group(
    name="hybridnet",
    cls=MainGroup,
    sections={
        "Make and use a classifier": [
            using.run,
            using.classify,
            using.evaluate,
            using.serve,
            using.export,
        ],
        "Give and check labels": [using.label, using.suggest, using.audit],
        "Look inside": [using.plot, using.info, using.dump],
        "The single steps of `run`, for pipelines and clusters": building.COMMANDS,
    },
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Each command has its own help, such as `hybridnet run --help`. An option can also be "
    "set by a variable, such as HYBRIDNET_SEED for --seed, or by a --config file or a --preset. "
    "The option wins over the variable, that over the file, and that over the preset.",
)
@click.version_option(__version__)
@click.option(
    "--quiet", "-q", is_flag=True, envvar="HYBRIDNET_QUIET", help="Show only warnings and errors."
)
@click.option(
    "--verbose", "-v", is_flag=True, envvar="HYBRIDNET_VERBOSE", help="Show every step of `run`."
)
def hybridnet(quiet: bool, verbose: bool) -> None:
    """Turn a folder of images into a classifier in seconds, on a CPU, from few labels.

    To start, put each class in a folder of its own, such as photos/good and photos/cracked. Then
    train a model, which also tells you how accurate it is, and use it:

    \b
      hybridnet run photos
      hybridnet classify new-photos --model hybridnet-run/model.h5

    If your images have no labels yet, start with `hybridnet label photos` instead.
    """
    # The log goes to standard error for as long as the command runs.
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: verbose or record.name != details.name)
    context = click.get_current_context()
    context.call_on_close(partial(log.removeHandler, handler))
    context.call_on_close(partial(log.setLevel, log.level))
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)


def start() -> None:
    """Set the process up, and run the command."""
    _tune_for_speed()
    _silence_libraries()
    _prepare_streams()
    sys.unraisablehook = _repeat_lost_signal
    hybridnet(prog_name="hybridnet")


def _tune_for_speed() -> None:
    """Set up memory and threads. This must come before NumPy or torch is imported."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # This spares torch most of its page faults.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # We use our own threads instead.
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")  # threadpoolctl cannot limit Accelerate.
    keep_freed_memory()
    # Imports make many objects and no garbage. Looking through them is a tenth of a small job.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _silence_libraries() -> None:
    # What matters of the decoders' warnings comes as our own errors, which name the file.
    warnings.filterwarnings("ignore", module="PIL|pydicom|openpyxl")
    for library in "tifffile", "pydicom", "imagecodecs":
        logging.getLogger(library).disabled = True
    warnings.filterwarnings("ignore", "Glyph .* missing from font")  # The figure shows a box.


def _prepare_streams() -> None:
    """Make sure that the standard streams exist, and that a failed write of a result is noticed."""
    # A stream that was closed gets a stand-in, or the next file to be opened would take its place.
    if sys.stdin is None:
        sys.stdin = os.fdopen(os.open(os.devnull, os.O_RDONLY), "r")
    if sys.stdout is None:  # The stand-in is read-only, so that writing a result fails.
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")

    cast(TextIOWrapper, sys.stderr).reconfigure(encoding="utf-8", errors="backslashreplace")
    # Buffer it even under PYTHONUNBUFFERED, where a short write to a full disk would go unnoticed.
    sys.stdout = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8", newline="\n")


def _repeat_lost_signal(unraisable: Any) -> None:
    """Send a signal again if Python has dropped its handler's exit, as it does in a finaliser."""
    if unraisable.exc_type is SystemExit:
        signal_number = unraisable.exc_value.code - 128
        # Only `kill` wakes a waiting main thread, but on Windows it would end the process at once.
        send = signal.raise_signal if os.name == "nt" else partial(os.kill, os.getpid())
        threading.Timer(0.01, send, [signal_number]).start()
    else:
        sys.__unraisablehook__(unraisable)
