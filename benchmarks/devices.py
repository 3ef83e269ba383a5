"""A GPU beside plain torch on the same card, and all cores beside one.

`python -m benchmarks.devices all --data DATA` prints the tables.
"""

import os
import re
import subprocess
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import hybridnet_cli as api
from benchmarks.harness import Bench, hybridnet, load, main, measure, table
from benchmarks.torch_baseline import TorchBaseline
from hybridnet_cli.runtime.arrays import batches
from hybridnet_cli.runtime.devices import using_torch
from hybridnet_cli.runtime.limits import usable_cpus
from hybridnet_cli.runtime.threads import for_each, limit_threads

DEVICE = os.environ.get("HYBRIDNET_TEST_DEVICE", "cuda")
IMAGES = int(os.environ.get("HYBRIDNET_BENCHMARK_IMAGES", 20_000))  # A smaller set is repeated.
BASELINE_BATCHES = 128, 512, 2048
GEMM_SIDE = 4096


def quickest(call: Callable[[], Any], repeats: int = 3) -> float:
    """Return the seconds of the quickest call, without the time to free its result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
        del result
    return min(seconds)


def processor() -> str:
    """Describe this machine's CPUs."""
    described = subprocess.check_output(["lscpu"], text=True, env=os.environ | {"LC_ALL": "C"})
    facts = dict(re.findall(r"^\s*(.+?):\s+(.+)$", described, re.MULTILINE))
    sharing = facts["Thread(s) per core"]
    return f"{facts['Model name']}, {usable_cpus()} CPUs, {sharing} to a core"


def fitted(bench: Bench, preset: str) -> tuple[Any, np.ndarray]:
    """Return a transformer on the CPU, and float32 images N×C×H×W."""
    sources = {"digits": bench.mnist, "cifar10": bench.cifar}[preset]
    images, _ = load(sources[0])
    images = np.resize(images, (IMAGES, *images.shape[1:]))
    return api.HybridNet(preset, normalize=False, reduce=0).fit(images[:500]), images


def filled(rows: int, width: int) -> np.ndarray:
    """Do only what any `transform` must: write to each page of a new array."""
    out = np.empty((rows, width), np.uint8)
    for_each(lambda batch: out[batch].fill(1), batches(rows, 256))
    return out


def best_baseline(blend: Any, images: np.ndarray) -> TorchBaseline:
    """Return the baseline with the batch size and the memory layout that are quickest."""
    seconds = {}
    for batch, channels_last in product(BASELINE_BATCHES, [False, True]):
        baseline = TorchBaseline(blend, DEVICE, channels_last)
        baseline.batch = batch
        seconds[baseline] = quickest(partial(baseline.transform, images[:4096]), 2)
    return min(seconds, key=seconds.__getitem__)


def gpu_column(bench: Bench, preset: str) -> dict[str, str]:
    """Measure one preset, and return its cells by the title of their row."""
    net, images = fitted(bench, preset)
    wanted = net.transform(images[:500]).astype(np.int16)
    seconds = {"hybridnet, all CPUs": quickest(lambda: net.transform(images))}
    net.set_params(device=DEVICE)
    threads = torch.get_num_threads()
    with using_torch():  # TF32 would give other counts.
        torch.set_num_threads(threads)
        baseline = best_baseline(net._extractor.blend, images)
        plain = quickest(lambda: baseline.transform(images))
        counts = {"plain torch": baseline.transform(images[:500])}
    our_seconds = quickest(lambda: net.transform(images), 4)
    counts["hybridnet"] = net.transform(images[:500])
    seconds = {"hybridnet, GPU": our_seconds, "plain torch, GPU": plain} | seconds
    seconds["only filling a new array"] = quickest(lambda: filled(IMAGES, wanted.shape[1]))

    column = {f"images a second: {name}": f"{IMAGES / seconds[name]:,.0f}" for name in seconds}
    column["hybridnet beside plain torch"] = f"{plain / our_seconds:.1f}×"
    column["plain torch's best batch"] = str(baseline.batch)
    for name in counts:
        difference = abs(counts[name] - wanted).sum() / wanted.sum()
        column[f"counts unlike the CPU's: {name}"] = f"{difference:.4%}"
    return column


def gpu(bench: Bench) -> str:
    """Time `transform` on a GPU, beside plain torch."""
    if DEVICE == "cuda" and not torch.cuda.is_available():
        return "There is no GPU.\n"
    torch.backends.cudnn.benchmark = True
    digits = gpu_column(bench, "digits")
    cifar = gpu_column(bench, "cifar10")
    card = torch.cuda.get_device_name() if DEVICE == "cuda" else DEVICE
    rows = [[name, digits[name], cifar[name]] for name in digits]
    hardware = f"{card}; {processor()}; torch {torch.__version__}; {IMAGES:,} images.\n\n"
    return hardware + table(["", "`digits`", "`cifar10`"], rows)


def many_cores(bench: Bench) -> str:
    """Time several kinds of work on one thread and on all."""
    net, images = fitted(bench, "digits")
    matrix = np.random.default_rng(0).random((GEMM_SIDE, GEMM_SIDE), np.float32)
    bench.work.mkdir(parents=True, exist_ok=True)
    filters = net.save(bench.work / "digits.h5", force=True)
    store = bench.work / "store.h5"

    def multiply(threads: int) -> float:
        with threadpool_limits(threads):
            return quickest(lambda: matrix @ matrix)

    def fill(threads: int) -> float:
        with limit_threads(threads):
            return quickest(lambda: filled(IMAGES, net.n_features_out_))

    def transform(threads: int) -> float:
        return quickest(lambda: net.set_params(threads=threads).transform(images))

    def extract(threads: int) -> float:
        words = "extract", bench.mnist[0], "--filters", filters, "-o", store, "--threads", threads
        seconds = []
        for _ in range(2):
            store.unlink(missing_ok=True)
            seconds.append(measure(hybridnet(*words))["seconds"])
        return min(seconds)

    works = {
        "a matrix product": multiply,
        "only filling a new array": fill,
        f"`transform`, {IMAGES:,} digits": transform,
        "`extract`, MNIST's training set": extract,
    }
    rows = []
    for name, work in works.items():
        many = work(usable_cpus())
        one = work(1)
        rows.append([name, f"{one:.2f}", f"{many:.2f}", f"{one / many:.1f}"])
    header = ["seconds", "1 thread", f"{usable_cpus()} threads", "gain"]
    return f"{processor()}.\n\n" + table(header, rows)


if __name__ == "__main__":
    main("speed.md", [many_cores, gpu])
