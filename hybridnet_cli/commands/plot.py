"""plot: one of our files to a figure."""

from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Unpack, overload

from hybridnet_cli.data.opening import path_list
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.report.figure_data import FigureData
from hybridnet_cli.report.figures import FIGURES, Figure
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.keywords import PathLike, Paths, PlotKeywords
from hybridnet_cli.store.atomic import write_bytes

FORMATS = (".png", ".svg", ".pdf")


@overload
def plot(
    kind: str,
    file: PathLike,
    out: PathLike,
    images: Paths | None = None,
    **settings: Unpack[PlotKeywords],
) -> Path: ...


@overload
def plot(
    kind: str,
    file: PathLike,
    out: None = None,
    images: Paths | None = None,
    **settings: Unpack[PlotKeywords],
) -> Figure: ...


def plot(
    kind: str,
    file: PathLike,
    out: PathLike | None = None,
    images: Paths | None = None,
    **settings: Unpack[PlotKeywords],
) -> Path | Figure:
    """Draw a figure of one of our files, and without `out` return it.

    Some kinds also take images, or stores in their place.
    """
    with started("plot", settings) as job:
        if "class_" in job.given and kind != "heatmap":
            note(f"--class has no effect on plot {kind}")
        data = FigureData(job, Path(file), inputs := path_list(images) if images else [])
        if out is None:
            return draw(kind, data)
        path = job.outputs.new_file(output_path(out, [file, *inputs]))
        if path.suffix.lower() not in FORMATS:
            raise SettingsError(f"{path}: a figure's name must end in one of {', '.join(FORMATS)}")
        write_bytes(path, [_encoded(draw(kind, data), path.suffix[1:].lower())])
        log.info(f"wrote {path}")
        return path


def draw(kind: str, data: FigureData) -> Figure:
    """A figure that a notebook can show, though pyplot knows nothing of it."""
    if kind not in FIGURES:
        raise SettingsError(f"the kind of plot must be one of {', '.join(FIGURES)}, not {kind!r}")
    figure = FIGURES[kind](data)
    vars(figure)["_repr_png_"] = partial(_encoded, figure, "png")
    return figure


def _encoded(figure: Figure, form: str) -> bytes:
    figure.savefig(content := BytesIO(), format=form)
    return content.getvalue()
