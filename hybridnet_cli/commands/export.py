"""export: a model to an ONNX file, which is checked in onnxruntime before it is written."""

import json
from pathlib import Path
from typing import Any, Unpack

from hybridnet_cli import __version__
from hybridnet_cli.errors import HybridNetError, SettingsError, require_extra
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.learn.heads.model import Model
from hybridnet_cli.onnx.checking import agreement
from hybridnet_cli.pipeline.inputs import read_extractor, read_model
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log, report_step
from hybridnet_cli.settings.keywords import ExportKeywords, PathLike, Paths
from hybridnet_cli.store import files
from hybridnet_cli.store.atomic import write_bytes

MOST_BYTES = 2**31 - 2**27  # of arrays. An ONNX file holds 2 GiB at most.


def export(
    model: PathLike, out: PathLike, images: Paths = (), **settings: Unpack[ExportKeywords]
) -> Path:
    """Write a model as ONNX. It must answer as the model does, on `images` or synthetic ones."""
    with started("export", settings) as job, files.open_file(Path(model), "model") as file:
        path = output_path(out, model, *([images] if images else []))
        if path.suffix.lower() in (".h5", ".hdf5"):
            raise SettingsError(f"{path}: export writes ONNX, so name it .onnx")
        require_extra("onnx", "export")
        extractor, head = read_extractor(file), read_model(file)
        _require_exportable(model, extractor, head)
        metadata = _metadata(extractor, head) | {"model": files.read_header(file).fingerprint}
        current = not job.outputs.must_replace(path, _metadata_in(path) == metadata)
        if current and not images:
            return path
        tested = job.reading_as(extractor.preprocessing).open(images, "test") if images else None
        if tested:
            tested.require_scale(extractor.preprocessing)
        content = path.read_bytes() if current else _serialised(model, extractor, head, metadata)
        check = agreement(content, extractor, head, tested, job.seed)
        if not check.is_enough:
            raise HybridNetError(
                f"{model}: nothing was written, as the graph answers otherwise: {check}"
            )
        if current:
            report_step(f"{path}: in onnxruntime, {check}")
        else:
            write_bytes(path, [content])
            report_step(f"wrote {path}: {len(content) / 1e6:.3g} MB; in onnxruntime, {check}")
        _explain_probabilities(path, head)
        return path


def _require_exportable(name: PathLike, extractor: Extractor, model: Model) -> None:
    arrays = [*extractor.parameters().arrays.values(), *model.head.parameters().arrays.values()]
    if (size := sum(array.nbytes for array in arrays)) > MOST_BYTES:
        raise HybridNetError(
            f"{name}: its {model.kind} head and filters take {size / 2**30:.1f} GiB, and an ONNX "
            "file holds less than 2 GiB; train it with --reduce, or with another head"
        )


def _metadata(extractor: Extractor, model: Model) -> dict[str, Any]:
    working, whole = extractor.preprocessing, extractor.reads_originals
    size, fit = (None, None) if whole else (list(working.size), working.fit)
    least = max((f.least_side for f in extractor.blend.families), default=0)
    needs = {"channels": working.channels, "peak": working.peak, "least_side": round(least)}
    return {
        "classes": model.classes,
        "normal": model.normal,
        "preprocessing": {"size": size, "fit": fit} | needs,
        "calibrated": model.decision.calibration is not None,
        "hybridnet": __version__,
    }


def _metadata_in(path: Path) -> dict[str, Any] | None:
    import onnx

    try:
        entries = onnx.load_model_from_string(path.read_bytes()).metadata_props
        return {entry.key: json.loads(entry.value) for entry in entries}
    except Exception:  # It is missing, or none of ours.
        return None


def _serialised(name: PathLike, extractor: Extractor, model: Model, metadata: Any) -> bytes:
    import onnx

    from hybridnet_cli.onnx.assembly import graph_of

    log.info("tracing the model, which may take a minute")
    try:
        graph = graph_of(extractor, model)
    except HybridNetError:
        raise
    except Exception as error:  # torch's exporter raises many kinds.
        nets = ", ".join(dict.fromkeys(family.branch.net for family in extractor.blend.families))
        raise HybridNetError(
            f"{name}: torch could not export its branches ({nets}) with the {model.kind} head: "
            + " ".join(str(error.__cause__ or error).split())[:300]
        ) from error
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in metadata.items()})
    return graph.SerializeToString()


def _explain_probabilities(path: Path, model: Model) -> None:
    if not model.decision.calibration:
        note(f"{path}: the model is not calibrated, so its `probabilities` only rank the classes")
    if threshold := model.decision.threshold:
        note(
            f"{path}: `probabilities` favour {model.classes[threshold.index]!r}, as --min-recall "
            "asks; the output `before_threshold` has the calibrated ones"
        )
