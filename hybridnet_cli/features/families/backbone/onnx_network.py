"""A pretrained network on the CPU, in onnxruntime, which starts in a tenth of torch's time.

Its graphs are built here from the weights, so a file has no say in what is run.
"""

from collections.abc import Iterator
from itertools import count
from threading import Lock
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.families.backbone.architectures import Architecture
from hybridnet_cli.runtime.arrays import Array

OPSET, IR_VERSION = 20, 9


class OnnxNetwork:
    """Each layer has a session, which threads share and each run on its own."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture, self._sessions, self._building = architecture, dict[int, Any](), Lock()

    def layers(self, images: Array) -> Iterator[tuple[Array, Array | None]]:
        return self.architecture.layers(images, self._run)

    def _run(self, number: int, state: Array) -> list[Array]:
        try:
            with self._building:
                if number not in self._sessions:
                    self._sessions[number] = self._session(number, state.ndim)
            return self._sessions[number].run(None, {"state": np.ascontiguousarray(state, "f4")})
        except HybridNetError:
            raise
        except Exception as error:  # onnxruntime's kinds have no common base.
            raise self.architecture.misfit(error) from None

    def _session(self, number: int, axes: int) -> Any:
        graph, options = _Graph(self.architecture), onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.enable_cpu_mem_arena = False  # Each layer would keep its largest image's memory.
        model = graph.model(axes, *self.architecture.layer(graph, number, "state"))
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class _Graph:
    """`Operations` that add nodes to a graph. A value is the name of a node's output."""

    def __init__(self, architecture: Architecture) -> None:
        self._architecture, self._names = architecture, map("value{}".format, count())
        self._nodes, self._constants = list[Any](), list[Any]()

    def model(self, axes: int, *outputs: str) -> bytes:
        """Its input is `state`, with so many axes of any length."""
        state = helper.make_tensor_value_info("state", TensorProto.FLOAT, [None] * axes)
        ends = [helper.make_empty_tensor_value_info(self._node("Identity", n)) for n in outputs]
        graph = helper.make_graph(self._nodes, "layer", [state], ends, self._constants)
        versions = {"opset_imports": [helper.make_opsetid("", OPSET)], "ir_version": IR_VERSION}
        return helper.make_model(graph, **versions).SerializeToString()

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(operator, inputs, [next(self._names)], **attributes))
        return self._nodes[-1].output[0]

    def _constant(self, values: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(values), next(self._names)))
        return self._constants[-1].name

    def _bias(self, name: str) -> list[str]:
        return [self.weight(f"{name}.bias")] if self._architecture.has_bias(name) else []

    def weight(self, name: str) -> str:
        return self._constant(self._architecture.weight(name))

    def add(self, first: str, second: str) -> str:
        return self._node("Add", first, second)

    def multiply(self, first: str, second: str) -> str:
        return self._node("Mul", first, second)

    def halves(self, tokens: str) -> tuple[str, str]:
        halves = next(self._names), next(self._names)
        self._nodes.append(helper.make_node("Split", [tokens], halves, axis=2, num_outputs=2))
        return halves

    def activate(self, values: str, function: str) -> str:
        if function.startswith("gelu"):
            return self._node("Gelu", values, approximate="none" if function == "gelu" else "tanh")
        if function not in ("silu", "quick_gelu"):
            return self._node(function.title().replace("_", ""), values)
        slope = self._constant(np.float32(1 if function == "silu" else 1.702))
        return self.multiply(values, self._node("Sigmoid", self.multiply(values, slope)))

    def convolve(self, maps: str, name: str, stride: int, padding: int) -> str:
        weights = self.weight(f"{name}.weight"), *self._bias(name)
        return self._node("Conv", maps, *weights, strides=[stride] * 2, pads=[padding] * 4)

    def batch_norm(self, maps: str, name: str) -> str:
        parts = "weight", "bias", "running_mean", "running_var"
        return self._node("BatchNormalization", maps, *(self.weight(f"{name}.{p}") for p in parts))

    def max_pool(self, maps: str) -> str:
        return self._node("MaxPool", maps, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def linear(self, tokens: str, name: str) -> str:
        matrix = self._node("Transpose", self.weight(f"{name}.weight"))
        product, bias = self._node("MatMul", tokens, matrix), self._bias(name)
        return self.add(product, *bias) if bias else product

    def layer_norm(self, tokens: str, name: str, epsilon: float) -> str:
        weights = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        return self._node("LayerNormalization", tokens, *weights, epsilon=float(epsilon))

    def attend(self, queries: str, keys: str, values: str, heads: int, width: int) -> str:
        def by_head(tokens: str, order: list[int]) -> str:
            apart = self._node("Reshape", tokens, self._constant([0, 0, heads, width]))
            return self._node("Transpose", apart, perm=order)

        products = self._node("MatMul", by_head(queries, [0, 2, 1, 3]), by_head(keys, [0, 2, 3, 1]))
        scaled = self.multiply(products, self._constant(np.float32(width**-0.5)))
        mixed = self._node("MatMul", self._node("Softmax", scaled), by_head(values, [0, 2, 1, 3]))
        by_token = self._node("Transpose", mixed, perm=[0, 2, 1, 3])
        return self._node("Reshape", by_token, self._constant([0, 0, -1]))

    def resize_like(self, maps: str, other: str, antialias: bool) -> str:
        """Square maps are multiplied by two matrices: Resize would take longer than a layer."""
        smooth = {"antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1} if antialias else {}
        square = self._node("ConstantOfShape", self._node("Shape", maps, start=2))
        identity = self._node("EyeLike", square)
        for axis in 2, 3:
            new = self._node("Shape", other, start=axis, end=axis + 1)
            shape = self._node("Concat", self._node("Shape", identity, end=1), new, axis=0)
            matrix = self._node("Resize", identity, "", "", shape, mode="cubic", **smooth)
            maps = self._node("MatMul", self._node("Transpose", maps, perm=[0, 1, 3, 2]), matrix)
        return maps

    def tokens(self, leading: str, maps: str) -> str:
        flat = self._node("Reshape", maps, self._constant([0, 0, -1]))
        shape = self._node(
            "Concat", self._node("Shape", maps, end=1), self._constant([1, 1]), axis=0
        )
        parts = self._node("Expand", leading, shape), self._node("Transpose", flat, perm=[0, 2, 1])
        return self._node("Concat", *parts, axis=1)
