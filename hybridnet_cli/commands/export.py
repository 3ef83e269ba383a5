"""export: from a model to an ONNX file, which is checked in onnxruntime before it is written."""

import json
from pathlib import Path
from typing import Any, Unpack

from hybridnet_cli import __version__
from hybridnet_cli.commands.job import started
from hybridnet_cli.errors import HybridNetError, SettingsError, require_extra
from hybridnet_cli.learn.model import Model
from hybridnet_cli.onnx.checking import measure_agreement
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log, report_step, some_of
from hybridnet_cli.settings.fields import PathLike, Paths
from hybridnet_cli.settings.keywords import ExportKeywords
from hybridnet_cli.store.atomic import write_bytes
from hybridnet_cli.store.models import load_model
from hybridnet_cli.store.outputs import output_path
from hybridnet_cli.tasks.classes import ClassDecision

# An ONNX file holds 2 GiB at most. This leaves room for the graph beside the arrays.
MAX_ARRAY_BYTES = 2**31 - 2**27


def export(
    model: PathLike, out: PathLike, images: Paths = (), **settings: Unpack[ExportKeywords]
) -> Path:
    """Write a model as ONNX. It must answer as the model does, on `images` or on synthetic ones."""
    with started("export", settings) as job:
        loaded = load_model(Path(model))
        path = output_path(out, model, images or model)
        if path.suffix.lower() in (".h5", ".hdf5"):
            raise SettingsError(f"{path}: export writes ONNX, so name it .onnx")
        require_extra("onnx", "export")
        _require_exportable(loaded)
        metadata = _metadata(loaded)
        is_current = not job.outputs.must_write_plain_file(path, _metadata_in(path) == metadata)
        if is_current and not images:
            return path

        tested = None
        if images:
            preprocessing = loaded.extractor.preprocessing
            tested = job.reader.as_in_training(preprocessing).open(images, "test")
            tested.require_scale(preprocessing)
        content = path.read_bytes() if is_current else _serialised(loaded, metadata)
        check = measure_agreement(content, loaded, tested, job.seed)
        if not check.is_enough:
            raise HybridNetError(
                f"{model}: nothing was written, because the graph answers differently: {check}"
            )

        if is_current:
            report_step(f"{path}: it agrees with the model: {check}")
        else:
            write_bytes(path, [content])
            size = f"{len(content) / 1e6:.3g} MB"
            report_step(f"wrote {path} ({size}). It agrees with the model: {check}")
        _explain_probabilities(path, loaded)
        return path


def _require_exportable(model: Model) -> None:
    arrays = [*model.extractor.parameters.arrays.values(), *model.head.parameters().arrays.values()]
    size = sum(array.nbytes for array in arrays)
    if size > MAX_ARRAY_BYTES:
        raise HybridNetError(
            f"{model.name}: its {model.head.name} head and filters take {size / 2**30:.1f} GiB, "
            "and an ONNX file holds less than 2 GiB; train it with --reduce, or with another head"
        )


def _metadata(model: Model) -> dict[str, Any]:
    extractor = model.extractor
    preprocessing = extractor.preprocessing
    # A program may resize an image itself, unless the input checks would then see its padding.
    checks_padded_images = preprocessing.fit == "pad" and model.input_checks is not None
    needs_original = extractor.reads_originals or checks_padded_images
    return {
        "task": model.task.name,
        "classes": model.task.classes,
        "normal": model.task.normal,
        "preprocessing": {
            "size": None if needs_original else list(preprocessing.size),
            "fit": None if needs_original else preprocessing.fit,
            "channels": preprocessing.channels,
            "peak": preprocessing.peak,
            "least_side": round(extractor.min_side),
            "max_side": model.input_checks.max_side if model.input_checks else None,
        },
        "calibrated": model.decision.has_probabilities,
        "hybridnet": __version__,
        "model": model.fingerprint,
    }


def _metadata_in(path: Path) -> dict[str, Any] | None:
    import onnx

    try:
        entries = onnx.load_model_from_string(path.read_bytes()).metadata_props
        return {entry.key: json.loads(entry.value) for entry in entries}
    except Exception:  # The file is missing, or is not one of ours.
        return None


def _serialised(model: Model, metadata: dict[str, Any]) -> bytes:
    import onnx

    from hybridnet_cli.onnx.assembly import graph_of

    log.info("converting the model, which may take a minute")
    try:
        graph = graph_of(model)
    except HybridNetError:
        raise
    except Exception as error:  # torch's exporter raises many kinds.
        nets = dict.fromkeys(family.branch.net for family in model.extractor.blend.families)
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise HybridNetError(
            f"{model.name}: torch could not export its branches ({', '.join(nets)}) with the "
            f"{model.head.name} head: {cause}"
        ) from error
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in metadata.items()})
    return graph.SerializeToString()


def _explain_probabilities(path: Path, model: Model) -> None:
    decision = model.decision
    if model.task.is_categorical and not decision.has_probabilities:
        note(f"{path}: the model is not calibrated, so its `probabilities` only rank the classes")
    if isinstance(decision, ClassDecision) and decision.favoured_classes(model.task.classes):
        names = some_of(list(map(repr, decision.favoured_classes(model.task.classes))))
        note(
            f"{path}: `probabilities` favour {names}, as the model's labels do; the output "
            "`before_threshold` has the calibrated ones"
        )
