"""plot: one of our files to a figure."""

from io import BytesIO
from pathlib import Path
from typing import Unpack

from hybridnet_cli.data.opening import path_list
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.report.figure_data import FigureData
from hybridnet_cli.report.figures import FIGURES
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.keywords import PathLike, Paths, PlotKeywords
from hybridnet_cli.store.atomic import write_bytes

FORMATS = (".png", ".svg", ".pdf")


def plot(
    kind: str,
    file: PathLike,
    out: PathLike,
    images: Paths | None = None,
    **settings: Unpack[PlotKeywords],
) -> Path:
    """Draw a figure of one of our files. Some kinds also take images, or stores in their place."""
    if kind not in FIGURES:
        raise SettingsError(f"the kind of plot must be one of {', '.join(FIGURES)}, not {kind!r}")
    with started("plot", settings) as job:
        if "class_" in job.given and kind != "heatmap":
            note(f"--class has no effect on plot {kind}")
        inputs = path_list(images) if images else []
        path = job.outputs.new_file(output_path(out, [file, *inputs]))
        if path.suffix.lower() not in FORMATS:
            raise SettingsError(f"{path}: a figure's name must end in one of {', '.join(FORMATS)}")
        figure = FIGURES[kind](FigureData(job, Path(file), inputs))
        figure.savefig(content := BytesIO(), format=path.suffix[1:].lower())
        write_bytes(path, [content.getvalue()])
        log.info(f"wrote {path}")
        return path
