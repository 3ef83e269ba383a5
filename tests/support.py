"""The tests share these data sets, and these ways to run the command."""

import csv
import gzip
import logging
import os
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli.cli.main import hybridnet as group
from hybridnet_cli.runtime.paths import with_slashes

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "sample_data"
RELEASED = ROOT / "tests/released"
MODEL = Path("hybridnet-run/model.h5")
COMMAND = [sys.executable, "-m", "hybridnet_cli"]
needs_posix = pytest.mark.skipif(
    os.name != "posix", reason="needs Unix signals, links, file names or bash"
)
SMALL = dict(num_filters="3,4", patch=3, block=6)


def skipped_under_wine(reason):
    """Return a mark that skips a test in `.ci/windows`, but not on Windows itself."""
    is_under_wine = os.name == "nt" and "WINEPREFIX" in os.environ
    return pytest.mark.skipif(is_under_wine, reason=f"under Wine 8, {reason}")


needs_exporter = skipped_under_wine("torch's exporter crashes")


def shared(name):
    """Return the path of a data set that lies beside the repository, or skip the test."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}, which is not part of the repository")
    return path


def hybridnet(*arguments, status=0, input=None, env=None):
    """Run the command in this process, and check its exit status."""
    words = [str(argument) for argument in arguments]
    result = CliRunner().invoke(group, words, input=input, env=env, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def hybridnet_process(*arguments, status=0, **options):
    """Run the command in a process of its own, for tests of which the process is the subject."""
    command = [*COMMAND, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def rows_of(result):
    """Read the table that a command has printed."""
    return list(csv.DictReader(result.stdout.splitlines(), delimiter="\t"))


def flags(settings):
    """Write keyword arguments as flags of the command."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def stripes(per_class=8, size=(12, 12), classes=3, seed=0):
    """Return noisy uint8 gratings, with a direction for each class, and their labels."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), per_class)
    angle = (np.pi * labels / classes)[:, None, None]
    y, x = np.indices(size)
    phase = random.uniform(0, 1, (len(labels), 1, 1))
    wave = np.sin(1.3 * (x * np.cos(angle) + y * np.sin(angle)) + phase)
    noise = random.normal(0, 12, wave.shape)
    images = np.clip(128 + 90 * wave + noise, 0, 255).astype("u1")
    return images, labels


def sample_images(part):
    """Return the images and the labels of the sample data's `train` or `test` part."""
    paths = sorted((SAMPLE / part).glob("*/*.png"))
    images = np.array([Image.open(path) for path in paths])
    labels = np.array([path.parent.name for path in paths])
    return images, labels


def write_folder(folder, images, labels, suffix=".png"):
    """Save images as numbered files, in a folder for each class."""
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        class_folder = folder / str(label)
        class_folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(class_folder / f"{number:03}{suffix}")
    return folder


def write_npz(path, images, labels=None):
    """Save images, and any labels, as a NumPy archive."""
    if labels is None:
        np.savez(path, images=images)
    else:
        np.savez(path, images=images, labels=labels)
    return path


def write_idx(path, array):
    """Save an array as bytes in MNIST's IDX format, compressed if the name ends in .gz."""
    content = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    content += array.astype("u1").tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def dataset(path, name):
    """Read an array, or a list of strings, from an HDF5 file with h5py alone."""
    with h5py.File(path) as file:
        data = file[name]
        return data.asstr()[()].tolist() if h5py.check_string_dtype(data.dtype) else data[()]


def assert_same_store(first, second):
    """Check that two stores have the same contents, and that neither is damaged."""
    for name in ("features", "ids", "labels", "classes", "digests"):
        np.testing.assert_array_equal(dataset(first, name), dataset(second, name), strict=True)
    assert api.info(first, verify=True) == api.info(second, verify=True)


def start(*arguments, **options):
    """Start the real command, and leave it running."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, *processes):
    """Wait until `condition()` holds, and fail if one of the processes ends first."""
    for _ in range(60_000):
        if condition():
            return
        assert all(process.poll() is None for process in processes)
        time.sleep(0.002)
    pytest.fail("waited for two minutes")


@contextmanager
def when_run_says(text, action):
    """Call `action` in the middle of a run, when it first logs a step that has this text."""
    logger = logging.getLogger("hybridnet.details")
    pending = [action]

    def watch(record):
        if pending and text in with_slashes(record.getMessage()):
            pending.pop()()
        return True

    logger.addFilter(watch)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(logging.NOTSET)
        logger.removeFilter(watch)
    assert not pending, f"the run never said {text!r}"


def train_model(source, **settings):
    """Train on all the images, without scoring or groups, and return the model's path."""
    return api.run(source, holdout=0, groups="none", **settings)["model"]


def session_of(model, *flags):
    """Export a model to m.onnx, and open that file in onnxruntime."""
    import onnxruntime  # It must load after hybridnet_cli, which turns its telemetry off.

    hybridnet("export", "--model", model, "--out", "m.onnx", *flags)
    return onnxruntime.InferenceSession("m.onnx")


def planes(images):
    """Turn 8-bit images into the input of a network or a graph, N×C×H×W from 0 to 1."""
    stack = images if images.ndim == 4 else images[..., None]
    return np.ascontiguousarray(stack.transpose(0, 3, 1, 2) / np.float32(255))
