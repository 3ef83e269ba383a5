"""A signal during a write leaves the whole file or none, no draft, and nothing open in HDF5."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import h5py
import numpy as np
import pytest

import hybridnet_cli
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.signals import holding_signals
from hybridnet_cli.store import chunks, files
from hybridnet_cli.store.writing import CompressedFeatures, write_file
from tests.support import needs_posix

SOURCE = os.path.dirname(hybridnet_cli.__file__)
pytestmark = needs_posix

HEADER = files.Header("part", {}, {}, fingerprint="0" * 32)


class Signalled(BaseException):
    pass


def handler(number, frame):
    raise Signalled


@pytest.fixture(autouse=True)
def handled_signal():
    numbers = signal.SIGUSR1, signal.SIGUSR2
    old_handlers = {number: signal.signal(number, handler) for number in numbers}
    yield
    for number, old_handler in old_handlers.items():
        signal.signal(number, old_handler)


@pytest.fixture
def write(made):
    """A function that writes out.h5. The features pass `through` a function on their way."""
    with files.open_with_extractor(made.filters) as file:
        layout = Layout.restore(files.read_parameters(file, "extractor").settings["layout"])
    compressed = chunks.Compressor()(np.ones((2, layout.size), layout.dtype))

    def write(through=iter):
        contents = {"numbers": np.arange(3), "names": ["a", "b"]}
        features = CompressedFeatures(len(compressed), layout, through([compressed]))
        write_file(Path("out.h5"), HEADER, contents, features)

    return write


@contextmanager
def signal_at_line(moment):
    """Raise a signal once so many lines of our source have run. Yield a list that records it."""
    lines_run = count()
    sent = []
    old_trace = sys.gettrace()

    def trace(frame, event, _):
        if event == "line" and next(lines_run) == moment:
            sent.append(True)
            signal.raise_signal(signal.SIGUSR1)
        return trace if frame.f_code.co_filename.startswith(SOURCE) else None

    sys.settrace(trace)
    try:
        yield sent
    finally:
        sys.settrace(old_trace)


def open_files():
    return h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)


def test_a_signal_at_any_line_leaves_the_whole_file_or_none(write):
    write()
    content = Path("out.h5").read_bytes()
    already_open = open_files()
    outcomes = set()
    for moment in count():
        Path("out.h5").unlink(missing_ok=True)
        try:
            with signal_at_line(moment) as sent:
                write()
        except Signalled:
            assert open_files() == already_open
        else:
            assert not sent
            break
        assert signal.getsignal(signal.SIGUSR1) is handler
        outcomes.add(tuple(path.read_bytes() == content for path in Path().iterdir()))
    assert outcomes == {(), (True,)}  # The folder is empty, or has only the complete file.


def test_a_signal_does_not_wait_for_features_to_be_computed(write):
    computed = []

    def slowly(rows):
        for row in rows:
            signal.raise_signal(signal.SIGUSR1)
            computed.append(row)
            yield row

    with pytest.raises(Signalled):
        write(slowly)
    assert (computed, os.listdir()) == ([], [])


def test_every_signal_that_waited_is_handled():
    signal.signal(signal.SIGUSR2, signal.default_int_handler)
    with pytest.raises(Signalled) as caught, holding_signals():
        signal.raise_signal(signal.SIGUSR2)
        signal.raise_signal(signal.SIGUSR1)
    assert isinstance(caught.value.__context__, KeyboardInterrupt)


def test_a_handler_may_put_another_in_its_place():
    signal.signal(signal.SIGUSR1, lambda number, _: signal.signal(number, signal.SIG_IGN))
    with holding_signals() as signals, signals.released():
        signal.raise_signal(signal.SIGUSR1)
    assert signal.getsignal(signal.SIGUSR1) is signal.SIG_IGN


def test_a_thread_that_gets_no_signals_writes_too(write):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write).result()
    with h5py.File("out.h5") as file:
        assert file["numbers"][:].tolist() == [0, 1, 2]
