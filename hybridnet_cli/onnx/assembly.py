"""This module assembles a model's ONNX graph.

It traces the torch modules, and writes the loops around them itself: one over the images, and for
each family that reads windows, two over an image's blocks.
"""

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
from hybridnet_cli.onnx.modules import BlockModule, ModelModule, WholeImageModule, window_families
from hybridnet_cli.onnx.refusals import SCORES, refusal_nodes

OPSET = 18
IR_VERSION = 9
# The size of the image that is traced. Every scale of it must span several tiles, because torch
# takes a length of 1 for a constant.
TRACED_SIZE = 560, 616


def graph_of(model: Model) -> onnx.ModelProto:
    """Return the ONNX graph of a model. Its input is `images`, N×C×H×W."""
    preprocessing = model.extractor.preprocessing
    class_count = len(model.task.classes)
    example_scores = torch.zeros(class_count)
    outputs = list(model.decision.exported_outputs(example_scores, model.head.sums_to_one))
    outputs_of_image = [f"{name}_of_image" for name in outputs]

    builder = _Builder()
    nodes = _nodes_for_one_image(builder, model, outputs_of_image)
    loop = _scan(nodes, _value_info("image"), "images", outputs_of_image, outputs)

    graph = helper.make_graph(
        nodes=[loop],
        name="hybridnet",
        inputs=[_value_info("images", ["count", preprocessing.channels, "height", "width"])],
        outputs=[_value_info(name, ["count", class_count]) for name in outputs],
        initializer=builder.constants,
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    )


def _nodes_for_one_image(builder: "_Builder", model: Model, outputs: list[str]) -> list[Any]:
    """Return the nodes that compute these outputs from the value named `image`."""
    image = torch.zeros(model.extractor.preprocessing.channels, *TRACED_SIZE)

    nodes = []
    examples = {"image": image}
    for index, family in enumerate(window_families(model.extractor)):
        name = f"peaks{index}"
        examples[name] = BlockModule(family)(image, _example_borders())
        nodes += _PeakSearch(builder, family, name).nodes(image)

    module = ModelModule(model)
    unchecked = {name: f"{name}.unchecked" for name in outputs}
    shapes = {reason: f"shape.{reason}" for reason in module.refusal_reasons}
    nodes += builder.trace(module, examples, [*unchecked.values(), SCORES, *shapes.values()])
    return nodes + refusal_nodes(shapes, unchecked)


def _example_borders() -> Tensor:
    return torch.zeros(2).long()


def _value_info(name: str, shape: Any = None, element_type: int = TensorProto.FLOAT) -> Any:
    return helper.make_tensor_value_info(name, element_type, shape)


def _identity(source: str, target: str) -> Any:
    """Return a node that gives a value another name."""
    return helper.make_node("Identity", [source], [target])


def _scan(
    body: list[Any], item: Any, items: str, results: Sequence[str], stacks: Sequence[str]
) -> Any:
    """Return a node that runs `body` for each of the items, and stacks each of its `results`."""
    outputs = [_value_info(name) for name in results]
    graph = helper.make_graph(body, f"for_{item.name}", [item], outputs)
    return helper.make_node("Scan", [items], stacks, body=graph, num_scan_inputs=1)


class _Builder:
    """A maker of nodes, which gathers the constants that they need for the outermost graph."""

    def __init__(self) -> None:
        self.constants: list[TensorProto] = []

    def add_integers(self, value: int | list[int]) -> str:
        """Add a constant, and return its name."""
        name = f"numbers{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, np.int64), name))
        return name

    def trace(
        self, module: nn.Module, examples: dict[str, Tensor], outputs: list[str]
    ) -> list[Any]:
        """Return the nodes of a torch module, given an example of each input under its name.

        The first input is an image C×H×W of any height and width.
        """
        graph = _export(module, tuple(examples.values()))
        graph = onnx.compose.add_prefix_graph(graph, f"{outputs[0]}/")
        for part in *graph.node, *graph.initializer:
            part.ClearField("metadata_props")  # They name this machine's files.
        self.constants += graph.initializer

        nodes = []
        for name, traced_input in zip(examples, graph.input, strict=True):
            nodes.append(_identity(name, traced_input.name))
        nodes += graph.node
        for name, traced_output in zip(outputs, graph.output, strict=True):
            nodes.append(_identity(traced_output.name, name))
        return nodes


def _export(module: nn.Module, inputs: tuple[Tensor, ...]) -> onnx.GraphProto:
    shapes: Any = torch.export.ShapesCollection()
    shapes[inputs[0]] = {1: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO}
    with _silence_exporter(), torch.no_grad():
        program = torch.export.export(module.eval(), inputs, dynamic_shapes=shapes, strict=False)
        exported: Any = torch.onnx.export(program, opset_version=OPSET, verbose=False)
    return exported.model_proto.graph


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's warnings, which are meant for torch's developers."""
    with ExitStack() as restore, warnings.catch_warnings(action="ignore"):
        for name in "torch.onnx", "torch.export", "onnxscript":
            logger = logging.getLogger(name)
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


class _PeakSearch:
    """The loops that find each detector's strongest response in an image, block by block.

    They read the value named `image`, and give the value named `result`. The names of all their
    other values start with `result`, so that a graph can have several such searches.
    """

    def __init__(self, builder: _Builder, family: Windows, result: str) -> None:
        self.builder = builder
        self.family = family
        self.result = result

    def nodes(self, example: Tensor) -> list[Any]:
        """Return all the nodes, given an example of an image."""
        one_block = self._nodes_for_one_block(example)
        nodes = self.builder.trace(
            WholeImageModule(self.family), {"image": example}, [self._name("image")]
        )
        # A block starts wherever a window could, and an image always has one block.
        nodes += [
            self._node("Shape", "size", "image", start=1),
            self._node("Sub", "room", "size", (SPAN - 1) * STRIDE),
            self._node("Max", "ends", "room", 1),
        ]
        one_row = self._loop(one_block, axis=1, start="left", result="of_block", stack="of_row")
        nodes += self._loop(one_row, axis=0, start="top", result="of_row", stack="of_blocks")
        nodes += [
            self._node("ReduceMax", "of_image", "of_blocks", [0, 1], keepdims=0),
            _identity(self._name("of_image"), self.result),
        ]
        return nodes

    def _nodes_for_one_block(self, example: Tensor) -> list[Any]:
        """Return the nodes that cut out the block at `top` and `left`, and find its peaks."""
        nodes = [
            self._node("Unsqueeze", "top1", "top", [0]),
            self._node("Unsqueeze", "left1", "left", [0]),
            self._node("Concat", "corner", "top1", "left1", axis=0),
            self._node("Min", "borders", "corner", BORDER),
            self._node("Sub", "starts", "corner", "borders"),
            self._node("Add", "stops", "corner", self.family.block_side + BORDER),
            self._node("Slice", "block", "image", "starts", "stops", [1, 2]),
        ]
        examples = {self._name("block"): example, self._name("borders"): _example_borders()}
        outputs = [self._name("of_block")]
        return nodes + self.builder.trace(BlockModule(self.family), examples, outputs)

    def _loop(self, body: list[Any], axis: int, start: str, result: str, stack: str) -> list[Any]:
        """Return nodes that run `body` for each block along an axis, and stack its `result`.

        `start` is the name under which the body gets the position of the block's first pixel.
        """
        end = f"{start}_end"
        starts = f"{start}s"
        item = _value_info(self._name(start), element_type=TensorProto.INT64)
        return [
            self._node("Gather", end, "ends", axis),
            self._node("Range", starts, 0, end, self.family.block_side),
            _scan(body, item, self._name(starts), [self._name(result)], [self._name(stack)]),
        ]

    def _node(
        self, operator: str, output: str, *inputs: str | int | list[int], **attributes: Any
    ) -> Any:
        """Return a node. Each input is the name of a value of this search, or else a constant."""
        input_names = [
            self._name(value) if isinstance(value, str) else self.builder.add_integers(value)
            for value in inputs
        ]
        return helper.make_node(operator, input_names, [self._name(output)], **attributes)

    def _name(self, local_name: str) -> str:
        return f"{self.result}.{local_name}"
