"""plot: one of our files to a figure."""

from pathlib import Path
from typing import Any

from hybridnet_cli.encoder.encoder import Encoder
from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.images.opening import PathLike, Paths, limited
from hybridnet_cli.plots.images import pairs
from hybridnet_cli.progress import log
from hybridnet_cli.stages.job import output_path, started
from hybridnet_cli.stages.subjects import read_extractor
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import atomically

FORMATS = (".png", ".svg", ".pdf")
USUAL_IMAGES = 24


def plot(kind: str, file: PathLike, images: Paths, out: PathLike, **settings: Any) -> Path:
    """Draw a figure. The kind `mapping` sets images beside what an encoder maps them to."""
    if kind != "mapping":
        raise SettingsError(f"the kind of plot must be mapping, not {kind!r}")
    with started("plot", settings) as job:
        path = job.new_file(output_path(out, file, images))
        if path.suffix.lower() not in FORMATS:
            raise SettingsError(f"{path}: a figure's name must end in one of {', '.join(FORMATS)}")
        with files.open_carrier(Path(file)) as carrier:
            extractor = read_extractor(carrier)
        if not isinstance(extractor.network, Encoder):
            raise HybridNetError(f"{file}: it has filters, not an encoder from train-encoder")
        shown = job.open(images, "test")
        shown = shown[limited(shown.labels, job.given.get("limit", USUAL_IMAGES), job.seed)]
        outputs = extractor.network.decode(extractor.transform(shown))
        titles = [label or name for label, name in zip(shown.labels, shown.ids(), strict=True)]
        figure = pairs(shown.load(extractor.preprocessing), outputs, titles, "Input and output")
        with atomically(path) as draft:
            figure.savefig(draft, format=path.suffix[1:].lower())
        log.info(f"wrote {path}")
        return path
