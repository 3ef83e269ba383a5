"""How time and memory go with the number of images. It needs about 6 GB of disk."""

import numpy as np
from PIL import Image

import hybridnet_cli as api
from benchmarks.harness import Bench, cost, table


def scale(bench: Bench) -> str:
    """Time `extract` on more and more images, and `train-svm` under a limit on memory."""
    folder = bench.work / "scale"
    rows = []
    digits = np.fromfile(bench.mnist[0], "u1", offset=16).reshape(-1, 28, 28)
    filters = api.learn_filters(bench.mnist[0], folder / "filters.h5", preset="digits")

    def varied(number: int) -> np.ndarray:
        """Return a digit. Each round of them is moved by another pixel, so no two are alike."""
        return np.roll(digits[number % len(digits)], number // len(digits), axis=1)

    def extract(name: str, source: str) -> None:
        out = folder / "out.h5"
        result = bench.stage("extract", folder / source, "--filters", filters, "-o", out)
        out.unlink(missing_ok=True)
        rows.append([f"`extract`, {name}", *cost(result)])

    for count in 30_000, 120_000:
        np.save(folder / f"{count}.npy", [varied(number) for number in range(count)])
        extract(f"{count:,} digits in .npy", f"{count}.npy")
    for count in 5000, 20_000:
        for number in range(count):
            path = folder / f"{count}/{number % 10}/{number}.png"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(varied(number)).save(path)
        extract(f"{count:,} PNG files", str(count))

    train = api.extract(bench.mnist[0], filters, folder / "train.h5")
    model = folder / "model.h5"
    result = bench.stage("train-svm", train, "--memory=2G", "-o", model)
    error = api.evaluate(bench.mnist[-1], model)["error"]
    rows.append([f"`train-svm --memory 2G`, 60,000 digits; error {error:.2%}", *cost(result)])
    return table(["command", "time", "peak memory"], rows)
