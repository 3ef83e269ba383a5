"""Tracing the torch modules, and the loops around them: over images, and over an image's blocks."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from hybridnet_cli.features.families.windows.family import BORDER, SPAN, STRIDE, Windows
from hybridnet_cli.learn.model import Model
from hybridnet_cli.onnx.checking import REFUSED
from hybridnet_cli.onnx.guard import requirements
from hybridnet_cli.onnx.modules import BlockModule, ModelModule, WholeImageModule, window_families

OPSET, IR_VERSION = 18, 9
TRACED_SIZE = 280, 336  # An example of an image of any size.


def graph_of(model: Model) -> onnx.ModelProto:
    extractor = model.extractor
    builder, working = _Builder(), extractor.preprocessing
    windows, classes = window_families(extractor), len(model.task.classes)
    size = ("height", "width") if windows else working.size
    image = torch.zeros(working.channels, *(TRACED_SIZE if windows else working.size))

    nodes, examples = list[Any](), {"image": image}
    for number, family in enumerate(windows):
        examples[peaks := f"peaks{number}"] = BlockModule(family)(image, torch.zeros(2).long())
        nodes += builder.peaks(family, image, peaks)
    outputs = list(model.decision.exported_outputs(torch.zeros(classes), model.head.gives_shares))
    of_image = [f"{name}_of_image" for name in outputs]
    causes = list(requirements(image, model))
    results = [*(f"{name}.unchecked" for name in of_image), *causes]
    nodes += builder.traced(ModelModule(model), examples, results, bool(windows))
    nodes += _refusals(causes, of_image)
    graph = helper.make_graph(
        [_scan(nodes, _value("image"), "images", of_image, outputs)],
        "hybridnet",
        [_value("images", ["count", working.channels, *size])],
        [_value(name, ["count", classes]) for name in outputs],
        builder.constants,
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    )


def _value(name: str, shape: Any = None, kind: int = TensorProto.FLOAT) -> Any:
    return helper.make_tensor_value_info(name, kind, shape)


def _scan(
    body: list[Any], item: Any, items: str, results: Sequence[str], stacks: Sequence[str]
) -> Any:
    """Run `body` for each item, and stack each of its `results`."""
    graph = helper.make_graph(body, f"for_{item.name}", [item], list(map(_value, results)))
    return helper.make_node("Scan", [items], stacks, body=graph, num_scan_inputs=1)


def _refusals(causes: list[str], outputs: list[str]) -> list[Any]:
    """ONNX has no assertion, so a failed check reshapes one number to [2] in a named node."""
    ones = [f"one{n}" for n in range(len(causes) + 1)]
    nodes = [helper.make_node("Constant", [], ones[:1], value_floats=[1.0])]
    for n, cause in enumerate(causes):
        nodes.append(helper.make_node("Reshape", [ones[n], cause], [ones[n + 1]], REFUSED + cause))
    return nodes + [helper.make_node("Mul", [f"{o}.unchecked", ones[-1]], [o]) for o in outputs]


class _Builder:
    def __init__(self) -> None:
        self.constants: list[TensorProto] = []

    def traced(
        self, module: nn.Module, examples: dict[str, Tensor], outputs: list[str], any_size: bool
    ) -> list[Any]:
        """A module's nodes. With `any_size`, its first input may have any height and width."""
        sides = dict.fromkeys((1, 2), torch.export.Dim.AUTO)
        shapes: Any = torch.export.ShapesCollection()
        shapes[next(iter(examples.values()))] = sides if any_size else {}
        with _quietly(), torch.no_grad():
            program = torch.export.export(
                module.eval(), tuple(examples.values()), dynamic_shapes=shapes, strict=False
            )
            exported: Any = torch.onnx.export(program, opset_version=OPSET, verbose=False)
        graph = onnx.compose.add_prefix_graph(exported.model_proto.graph, f"{outputs[0]}/")
        for part in *graph.node, *graph.initializer:
            part.ClearField("metadata_props")  # They name this machine's files.
        self.constants += graph.initializer
        entries = zip(examples, graph.input, strict=True)
        exits = zip(graph.output, outputs, strict=True)
        return [
            *(helper.make_node("Identity", [ours], [its.name]) for ours, its in entries),
            *graph.node,
            *(helper.make_node("Identity", [its.name], [ours]) for its, ours in exits),
        ]

    def peaks(self, family: Windows, example: Tensor, result: str) -> list[Any]:
        """From `image`, each detector's strongest response over the blocks of `Windows`."""

        def node(kind: str, output: str, *inputs: Any, **attributes: Any) -> Any:
            names = [f"{result}.{i}" if isinstance(i, str) else self._numbers(i) for i in inputs]
            return helper.make_node(kind, names, [f"{result}.{output}"], **attributes)

        def scan(body: list[Any], axis: str, part: str, stack: str) -> list[Any]:
            item = _value(f"{result}.{axis}", kind=TensorProto.INT64)
            return [
                node("Gather", f"{axis}_end", "ends", int(axis == "left")),
                node("Range", f"{axis}s", 0, f"{axis}_end", family.block),
                _scan(body, item, f"{result}.{axis}s", [f"{result}.{part}"], [f"{result}.{stack}"]),
            ]

        block = {f"{result}.block": example, f"{result}.borders": torch.zeros(2).long()}
        one_block = [
            *(node("Unsqueeze", f"{axis}1", axis, [0]) for axis in ("top", "left")),
            node("Concat", "corner", "top1", "left1", axis=0),
            node("Min", "borders", "corner", BORDER),
            node("Sub", "starts", "corner", "borders"),
            node("Add", "stops", "corner", family.block + BORDER),
            node("Slice", "block", "image", "starts", "stops", [1, 2]),
            *self.traced(BlockModule(family), block, [f"{result}.of_block"], any_size=True),
        ]
        whole = WholeImageModule(family), {"image": example}, [f"{result}.image"]
        return [
            *self.traced(*whole, any_size=True),
            node("Shape", "size", "image", start=1),
            node("Sub", "room", "size", (SPAN - 1) * STRIDE),
            node("Max", "ends", "room", 1),
            *scan(scan(one_block, "left", "of_block", "of_row"), "top", "of_row", "of_blocks"),
            node("ReduceMax", "of_image", "of_blocks", [0, 1], keepdims=0),
            helper.make_node("Identity", [f"{result}.of_image"], [result]),
        ]

    def _numbers(self, value: int | list[int]) -> str:
        name = f"numbers{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, np.int64), name))
        return name


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks are for torch's developers."""
    with ExitStack() as restore, warnings.catch_warnings(action="ignore"):
        for logger in map(logging.getLogger, ("torch.onnx", "torch.export", "onnxscript")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
