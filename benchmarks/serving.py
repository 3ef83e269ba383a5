"""The time and the memory of `serve`, beside the pipe of release 0.3.0."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import psutil
from PIL import Image

from benchmarks.good_only import laid_out
from benchmarks.harness import Bench, hybridnet, main, table
from benchmarks.releases import release_variables

RELEASE = "4252a1d"
SIDE = 512
WARM_UP_FRAMES = 3
REQUESTS = 10_000


def frames(bench: Bench, split: str, side: int, mode: str) -> list[Path]:
    """Write the images of a split of the cookies at this side, and return their paths."""
    paths = []
    for original in sorted((laid_out(bench, "cookies") / split).glob("*/*")):
        folder = bench.work / "serving" / f"{side}-{mode}" / split / original.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        paths.append(folder / f"{original.stem}.png")
        Image.open(original).convert(mode).resize((side, side)).save(paths[-1])
    return paths


def train(images: list[Path], name: str, *flags: str, **options: Any) -> Path:
    work = images[0].parents[2] / name
    command = hybridnet("run", images[0].parent, "--holdout=0", "--workdir", work, *flags)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
    return work / "model.h5"


@contextmanager
def running(*words: Any, **options: Any) -> Iterator[Any]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(hybridnet(*words), text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def connect(server: Any) -> HTTPConnection:
    return HTTPConnection(urlsplit(server.stdout.readline().strip()).netloc, timeout=60)


def post(connection: HTTPConnection, path: Path) -> None:
    connection.request("POST", "/predict", path.read_bytes())
    response = connection.getresponse()
    body = response.read()
    assert response.status == 200, body


def send_through_pipe(pipe: Any, path: Path) -> None:
    print(path, file=pipe.stdin, flush=True)
    while not (line := pipe.stdout.readline()).startswith(str(path)):
        assert line, "the pipe has closed"


def serve(bench: Bench) -> str:
    """Send each frame to both in turn, and wait for each answer. Each has trained its own model."""
    release = {"env": os.environ | release_variables(bench, RELEASE)}
    rows = []
    for kind, mode, flags in (
        ("colour", "RGB", []),
        ("gray", "L", []),
        ("colour, `--pretrained resnet18`", "RGB", ["--pretrained=resnet18"]),
    ):
        good = frames(bench, "train", SIDE, mode)
        old_model = train(good, "old", *flags, **release)
        new_model = train(good, "new", *flags)
        with (
            running("classify", "-", "--model", old_model, **release) as pipe,
            running("serve", "--model", new_model, "--port=0") as server,
        ):
            connection = connect(server)
            seconds = []
            for path in frames(bench, "test", SIDE, mode):
                start = time.perf_counter()
                send_through_pipe(pipe, path)
                middle = time.perf_counter()
                post(connection, path)
                seconds.append([middle - start, time.perf_counter() - middle])
        old, new = 1000 * np.median(seconds[WARM_UP_FRAMES:], axis=0)
        rows.append([kind, f"{new:.0f} ms", f"{old:.0f} ms", f"{new / old:.2f}"])
    return table([f"a frame of {SIDE}×{SIDE}", "`serve`", "`classify -` of 0.3.0", "ratio"], rows)


def serve_memory(bench: Bench) -> str:
    """Measure the server's resident memory as it answers many requests."""
    model = train(frames(bench, "train", 128, "RGB"), "new")
    paths = frames(bench, "test", 128, "RGB")
    sizes = {}
    with running("serve", "--model", model, "--port=0") as server:
        connection = connect(server)
        for number in range(1, REQUESTS + 1):
            post(connection, paths[number % len(paths)])
            if number in (100, 1000, REQUESTS // 2, REQUESTS):
                sizes[f"{number:,}"] = (
                    f"{psutil.Process(server.pid).memory_info().rss / 2**20:.0f} MiB"
                )
    return table(["after requests", *sizes], [["memory", *sizes.values()]])


if __name__ == "__main__":
    main("speed.md", [serve, serve_memory])
