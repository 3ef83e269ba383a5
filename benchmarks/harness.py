"""The harness runs and measures commands, keeps their results and writes tables into the docs."""

import argparse
import compileall
import ctypes
import hashlib
import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.settings.images import ImageSettings

DOCS = Path(__file__).parent.parent / "docs"
Result = dict[str, Any]

# These are options of glibc's mallopt.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4

# Linux lets a child inherit its parent's peak memory, so a small process of its own starts it.
_LAUNCHER = """import json, os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True)
output = child.stdout.read()
_, status, usage = os.wait4(child.pid, 0)
print(json.dumps(dict(seconds=time.perf_counter() - start, cpu=usage.ru_utime + usage.ru_stime,
                      gib=usage.ru_maxrss / 2**20, output=output)))
sys.exit(bool(status))
"""


def hybridnet(*words: Any) -> list[Any]:
    """Return the command line that runs hybridnet quietly with these arguments."""
    return [sys.executable, "-m", "hybridnet_cli", "-q", *words]


def measure(command: Sequence[Any]) -> Result:
    """Run a command, and return its wall and CPU seconds, its peak memory in GiB and its output."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    return json.loads(subprocess.check_output(launch))


def keep_freed_memory() -> None:
    """Stop glibc from returning freed arrays to the system, whose page faults slow torch most."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, -1)


@dataclass(frozen=True)
class Bench:
    """The folders of a benchmark, and its means of running commands."""

    data: Path
    work: Path
    figures: Path

    def remembered(self, key: Any, compute: Callable[[], Result]) -> Result:
        """Compute a result unless it has been kept, so that a stopped benchmark can resume."""
        name = json.dumps(key, default=str)
        path = self.work / "results" / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.json"
        if not path.exists():
            print(time.strftime("%X"), name, file=sys.stderr, flush=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".tmp").write_text(json.dumps({"key": name} | compute()))
            path.with_suffix(".tmp").rename(path)
        return json.loads(path.read_text())

    def unpacked(self, archive: str) -> Path:
        """Return a work folder with the contents of one of the data's archives."""
        folder = self.work / Path(archive).stem
        if not folder.exists():
            shutil.unpack_archive(self.data / archive, folder)
        return folder

    def stage(self, *words: Any) -> Result:
        """Measure one hybridnet command."""
        return self.remembered(words, lambda: measure(hybridnet(*words)))

    def in_turns(self, commands: Mapping[str, Sequence[Any]], rounds: int = 3) -> dict[str, Result]:
        """Return each command's quickest run. They take turns, so that all meet the same load.

        A command that prints a JSON object adds to its result, and may give its own `seconds`.
        """

        def once(words: Sequence[Any]) -> Result:
            result = measure(words)
            if result["output"].startswith("{"):
                result |= json.loads(result["output"])
            return result

        def compute() -> Result:
            runs: dict[str, list[Result]] = {name: [] for name in commands}
            for _ in range(rounds):
                for name, words in commands.items():
                    runs[name].append(once(words))
            return {name: min(runs[name], key=itemgetter("seconds")) for name in commands}

        quickest = self.remembered(commands, compute)
        return {name: quickest[name] for name in commands}

    def run(self, *arguments: Any, fresh: bool = False, **flags: Any) -> Result:
        """Measure `hybridnet run`, without groups. Unless `fresh`, it reuses earlier files."""
        flags = {"groups": "none"} | flags
        words = list(arguments)
        for name, value in sorted(flags.items()):
            words.append(f"--{name.replace('_', '-')}={value}")

        def compute() -> Result:
            if fresh:
                shutil.rmtree(self.work / "run", ignore_errors=True)
            cost = measure(hybridnet("run", *words, "--workdir", self.work / "run", "--json"))
            return json.loads(cost.pop("output")) | cost

        return self.remembered([*words, "fresh"] if fresh else words, compute)

    @property
    def mnist(self) -> list[Any]:
        folder = self.data / "mnist"
        return [folder / "train-images-idx3-ubyte", "--test", folder / "t10k-images-idx3-ubyte"]

    @property
    def fashion(self) -> list[Any]:
        train = self.data / "fashion/train-images-idx3-ubyte.gz"
        test = self.data / "fashion/t10k-images-idx3-ubyte.gz"
        return [train, "--test", test]

    @property
    def cifar(self) -> list[Any]:
        folder = self.data / "cifar-10-batches-bin"
        return [*sorted(folder.glob("data_batch_*.bin")), "--test", folder / "test_batch.bin"]

    @property
    def orl(self) -> Path:
        return self.data / "ORL_64x64.mat"

    @property
    def yale(self) -> Path:
        return self.data / "yaleb_64x64.npz"

    @property
    def kth(self) -> Path:
        return self.data / "kth_tips_64x64.npz"


def load(*paths: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read float32 images N×C×H×W, and the index of each one's class."""
    images = open_images(paths)
    class_indices, _ = encode_labels(images.labels)
    return images.load_all(images.preprocessing(ImageSettings())), class_indices


def percent(result: Result, paper: float | None = None, figure: str = "error") -> str:
    """Write our figure, its deviation if there were trials, and the paper's in brackets."""
    text = f"{100 * result[figure]:.2f}"
    if result.get("deviation") is not None:
        text += f" ± {100 * result['deviation']:.2f}"
    if paper is not None:
        text += f" ({paper})"
    return text


def cost(result: Result) -> list[str]:
    """Return the cells of a result's time and memory."""
    seconds = result["seconds"]
    if seconds >= 20:
        decimals = 0
    elif seconds >= 2:
        decimals = 1
    else:
        decimals = 2
    return [f"{seconds:.{decimals}f} s", f"{result['gib']:.2f} GiB"]


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    """Write a table in Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def main(page: str, experiments: Sequence[Callable[[Bench], str]]) -> None:
    """Run the experiments that the command line names, and print their tables."""
    named = {experiment.__name__.replace("_", "-"): experiment for experiment in experiments}
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="+", choices=[*named, "all"])
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--work", type=Path, default=Path("benchmarks/work"), help="for results")
    parser.add_argument("--write", action="store_true", help=f"update docs/{page} and its figures")
    options = parser.parse_args()
    compileall.compile_dir(DOCS.parent / "hybridnet_cli", quiet=1)  # As pip does on installing.

    names = list(named) if "all" in options.names else options.names
    figures = DOCS / "figures" if options.write else options.work
    for name in names:
        text = named[name](Bench(options.data, options.work, figures))
        print(f"{name}\n\n{text}", flush=True)
        if options.write:
            slot = re.compile(f"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
            filled = slot.sub(rf"\g<1>{text}\g<2>", (DOCS / page).read_text())
            (DOCS / page).write_text(filled)
