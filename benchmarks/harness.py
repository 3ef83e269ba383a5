"""Runs the real command, measures it, remembers the result and writes tables into the docs."""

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

# Linux lets a child inherit its parent's peak memory, so a small process of its own starts it.
_LAUNCHER = """import json, os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True)
output, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
print(json.dumps(dict(seconds=time.perf_counter() - start, cpu=usage.ru_utime + usage.ru_stime,
                      gib=usage.ru_maxrss / 2**20, output=output)))
sys.exit(bool(status))
"""


def hybridnet(*words: Any) -> list[Any]:
    return [sys.executable, "-m", "hybridnet_cli", "-q", *words]


def measure(command: Sequence[Any]) -> Result:
    """Wall and CPU seconds, peak memory in GiB and the output of a command."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    return json.loads(subprocess.check_output(launch))


def keep_freed_memory() -> None:
    """Stop glibc from returning freed arrays to the system, whose page faults slow torch most."""
    mallopt, mmap_max, trim_threshold = ctypes.CDLL(None).mallopt, -4, -1
    mallopt(mmap_max, 0)
    mallopt(trim_threshold, -1)


@dataclass(frozen=True)
class Bench:
    data: Path
    work: Path
    figures: Path

    def remembered(self, key: Any, compute: Callable[[], Result]) -> Result:
        """A result is kept once it is complete, so a stopped benchmark goes on where it was."""
        name = json.dumps(key, default=str)
        path = self.work / "results" / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.json"
        if not path.exists():
            print(time.strftime("%X"), name, file=sys.stderr, flush=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".tmp").write_text(json.dumps({"key": name} | compute()))
            path.with_suffix(".tmp").rename(path)
        return json.loads(path.read_text())

    def stage(self, *words: Any) -> Result:
        return self.remembered(words, lambda: measure(hybridnet(*words)))

    def in_turns(self, commands: Mapping[str, Sequence[Any]], rounds: int = 3) -> dict[str, Result]:
        """Each command's quickest run. They take turns, so that all meet the same machine.

        A command that prints a JSON object adds to its result, and may give its own `seconds`.
        """

        def once(words: Sequence[Any]) -> Result:
            result = measure(words)
            return result | (json.loads(result["output"]) if result["output"][:1] == "{" else {})

        def compute() -> Result:
            runs = [{name: once(words) for name, words in commands.items()} for _ in range(rounds)]
            return {n: min((run[n] for run in runs), key=itemgetter("seconds")) for n in commands}

        return {name: self.remembered(commands, compute)[name] for name in commands}

    def run(self, *arguments: Any, fresh: bool = False, **flags: Any) -> Result:
        """`hybridnet run`, split by image. It reuses the last run's stages unless `fresh`."""
        flags = {"groups": "none"} | flags
        words = [*arguments, *(f"--{k.replace('_', '-')}={v}" for k, v in sorted(flags.items()))]

        def compute() -> Result:
            if fresh:
                shutil.rmtree(self.work / "run", ignore_errors=True)
            cost = measure(hybridnet("run", *words, "--workdir", self.work / "run", "--json"))
            return json.loads(cost.pop("output")) | cost

        return self.remembered([*words, "fresh"] if fresh else words, compute)

    @property
    def mnist(self) -> list[Any]:
        train, test = (self.data / f"mnist/{part}-images-idx3-ubyte" for part in ("train", "t10k"))
        return [train, "--test", test]

    @property
    def fashion(self) -> list[Any]:
        train, test = (self.data / f"fashion/{p}-images-idx3-ubyte.gz" for p in ("train", "t10k"))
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
    """float32 images N×C×H×W, and their labels."""
    images = open_images(paths)
    return images.load_all(images.preprocessing(ImageSettings())), encode_labels(images.labels)[0]


def percent(result: Result, paper: float | None = None, figure: str = "error") -> str:
    """Our figure, its deviation if there were trials, and the paper's in brackets."""
    spread = f" ± {100 * result['deviation']:.2f}" if result.get("deviation") is not None else ""
    return f"{100 * result[figure]:.2f}{spread}" + (f" ({paper})" if paper is not None else "")


def cost(result: Result) -> list[str]:
    digits = 0 if result["seconds"] >= 20 else 1 if result["seconds"] >= 2 else 2
    return [f"{result['seconds']:.{digits}f} s", f"{result['gib']:.2f} GiB"]


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def main(page: str, experiments: Sequence[Callable[[Bench], str]]) -> None:
    """Run the experiments that the command line names, and print their tables."""
    named = {each.__name__.replace("_", "-"): each for each in experiments}
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="+", choices=[*named, "all"])
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--work", type=Path, default=Path("benchmarks/work"), help="for results")
    parser.add_argument("--write", action="store_true", help=f"update docs/{page} and its figures")
    options = parser.parse_args()
    compileall.compile_dir(DOCS.parent / "hybridnet_cli", quiet=1)  # As pip does on installing.
    for name in named if "all" in options.names else options.names:
        figures = DOCS / "figures" if options.write else options.work
        text = named[name](Bench(options.data, options.work, figures))
        print(f"{name}\n\n{text}", flush=True)
        if options.write:
            slot = re.compile(f"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
            filled = slot.sub(rf"\g<1>{text}\g<2>", (DOCS / page).read_text())
            (DOCS / page).write_text(filled)
