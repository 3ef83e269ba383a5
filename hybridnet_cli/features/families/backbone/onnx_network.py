"""A pretrained network on the CPU, in onnxruntime, which starts in a tenth of torch's time.

Its graphs are built here from the weights, so a file has no say in what is run.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from threading import Lock
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper, shape_inference

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.families.backbone.architectures import Architecture, mismatch_error
from hybridnet_cli.runtime.arrays import Array

OPSET = 20
IR_VERSION = 9
LOG_ONLY_FATAL_ERRORS = 4
# onnxruntime has no exception class for a lack of memory, but its message has one of these.
FAILED_ALLOCATIONS = "bad_alloc", "bad allocation", "Failed to allocate memory"

# The activations for which ONNX has an operator that takes no attributes.
ACTIVATION_OPERATORS = {
    "relu": "Relu",
    "leaky_relu": "LeakyRelu",
    "mish": "Mish",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
}
# The activations that are x · sigmoid(slope · x).
SIGMOID_SLOPES = {"silu": 1, "quick_gelu": 1.702}


class OnnxNetwork:
    """A network with an onnxruntime session for each layer.

    Threads share the sessions, and a run uses only the thread that calls it.
    """

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self._sessions: dict[int, Any] = {}
        self._sessions_lock = Lock()

    def layers(self, images: Array) -> Iterator[tuple[Array, Array | None]]:
        """Yield each layer's maps and any class token, as `Architecture.layers` does."""
        return self.architecture.layers(images, self._run_layer)

    def _run_layer(self, index: int, state: Array) -> list[Array]:
        try:
            with self._sessions_lock:
                if index not in self._sessions:
                    self._sessions[index] = self._build_session(index, state.ndim)
            return self._sessions[index].run(None, {"state": np.ascontiguousarray(state, "f4")})
        except (HybridNetError, MemoryError):
            raise
        except Exception as error:  # onnxruntime's exception classes have no common base.
            raise self._explained(error, index, state.shape) from None

    def _explained(self, error: Exception, index: int, input_shape: Sequence[int]) -> Exception:
        """Return the error to raise for a layer that failed in onnxruntime."""
        if any(words in str(error) for words in FAILED_ALLOCATIONS):
            return MemoryError(str(error))
        name = self.architecture.name
        cause = " ".join(str(error).split())
        try:
            shape_inference.infer_shapes(self._serialized(index, input_shape), strict_mode=True)
        except shape_inference.InferenceError:
            return mismatch_error(name, cause)
        return HybridNetError(
            f"{name}: onnxruntime {onnxruntime.__version__} could not run its layer {index + 1} "
            f"({cause}); try another version of onnxruntime, or another network"
        )

    def _serialized(self, index: int, input_shape: Sequence[int | None]) -> bytes:
        """Return the graph of one layer. In its input's shape, None stands for any length."""
        graph = _Graph(self.architecture)
        try:
            outputs = self.architecture.layer(graph, index, "state")
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise mismatch_error(self.architecture.name, error) from None
        return graph.serialize(input_shape, outputs)

    def _build_session(self, index: int, input_axes: int) -> Any:
        model = self._serialized(index, [None] * input_axes)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = LOG_ONLY_FATAL_ERRORS
        options.enable_cpu_mem_arena = False  # Each layer would keep its largest image's memory.
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class _Graph:
    """The `Operations` that add nodes to an ONNX graph, in which a value is known by its name."""

    def __init__(self, architecture: Architecture) -> None:
        self._architecture = architecture
        self._value_numbers = count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def serialize(self, input_shape: Sequence[int | None], outputs: tuple[str, ...]) -> bytes:
        """Return the graph as a model whose input, `state`, has this shape."""
        state = helper.make_tensor_value_info("state", TensorProto.FLOAT, input_shape)
        # A ResNet's two outputs are the same value, but each needs a name of its own.
        copies = [self._node("Identity", output) for output in outputs]
        output_infos = [helper.make_empty_tensor_value_info(name) for name in copies]

        graph = helper.make_graph(self._nodes, "layer", [state], output_infos, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return model.SerializeToString()

    def _new_name(self) -> str:
        return f"value{next(self._value_numbers)}"

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        output = self._new_name()
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _constant(self, values: Any) -> str:
        """Add a constant, and return its name."""
        name = self._new_name()
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def weight(self, name: str) -> str:
        return self._constant(self._architecture.weight(name))

    def add(self, first: str, second: str) -> str:
        return self._node("Add", first, second)

    def multiply(self, first: str, second: str) -> str:
        return self._node("Mul", first, second)

    def split_in_half(self, tokens: str) -> tuple[str, str]:
        halves = (self._new_name(), self._new_name())
        self._nodes.append(helper.make_node("Split", [tokens], halves, axis=2, num_outputs=2))
        return halves

    def activate(self, values: str, function: str) -> str:
        if function == "gelu":
            return self._node("Gelu", values, approximate="none")
        if function == "gelu_tanh":
            return self._node("Gelu", values, approximate="tanh")
        if function in SIGMOID_SLOPES:
            slope = self._constant(np.float32(SIGMOID_SLOPES[function]))
            gate = self._node("Sigmoid", self.multiply(values, slope))
            return self.multiply(values, gate)
        return self._node(ACTIVATION_OPERATORS[function], values)

    def convolve(self, maps: str, name: str, stride: int, padding: int) -> str:
        inputs = [maps, self.weight(f"{name}.weight")]
        if self._architecture.has_bias(name):
            inputs.append(self.weight(f"{name}.bias"))
        return self._node("Conv", *inputs, strides=[stride] * 2, pads=[padding] * 4)

    def batch_norm(self, maps: str, name: str) -> str:
        weight = self.weight(f"{name}.weight")
        bias = self.weight(f"{name}.bias")
        mean = self.weight(f"{name}.running_mean")
        variance = self.weight(f"{name}.running_var")
        return self._node("BatchNormalization", maps, weight, bias, mean, variance)

    def max_pool(self, maps: str) -> str:
        return self._node("MaxPool", maps, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def linear(self, tokens: str, name: str) -> str:
        matrix = self._node("Transpose", self.weight(f"{name}.weight"))
        product = self._node("MatMul", tokens, matrix)
        if not self._architecture.has_bias(name):
            return product
        return self.add(product, self.weight(f"{name}.bias"))

    def layer_norm(self, tokens: str, name: str, epsilon: float) -> str:
        weight = self.weight(f"{name}.weight")
        bias = self.weight(f"{name}.bias")
        return self._node("LayerNormalization", tokens, weight, bias, epsilon=float(epsilon))

    def attend(self, queries: str, keys: str, values: str, heads: int, width: int) -> str:
        def by_head(tokens: str, axes: list[int]) -> str:
            """Reshape to N × tokens × heads × width, and put the axes in this order."""
            split = self._node("Reshape", tokens, self._constant([0, 0, heads, width]))
            return self._node("Transpose", split, perm=axes)

        products = self._node("MatMul", by_head(queries, [0, 2, 1, 3]), by_head(keys, [0, 2, 3, 1]))
        scaled = self.multiply(products, self._constant(np.float32(width**-0.5)))
        attention = self._node("Softmax", scaled)
        mixed = self._node("MatMul", attention, by_head(values, [0, 2, 1, 3]))
        by_token = self._node("Transpose", mixed, perm=[0, 2, 1, 3])
        return self._node("Reshape", by_token, self._constant([0, 0, -1]))

    def resize_like(self, maps: str, other: str, antialias: bool) -> str:
        """Resize square maps by multiplying them with a resized identity matrix on each axis.

        Applying Resize to the maps themselves would take longer than a whole layer.
        """
        attributes: dict[str, Any] = {"mode": "cubic"}
        if antialias:
            attributes |= {"antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}

        square = self._node("ConstantOfShape", self._node("Shape", maps, start=2))
        identity = self._node("EyeLike", square)
        for axis in (2, 3):
            new_side = self._node("Shape", other, start=axis, end=axis + 1)
            old_side = self._node("Shape", identity, end=1)
            shape = self._node("Concat", old_side, new_side, axis=0)
            matrix = self._node("Resize", identity, "", "", shape, **attributes)
            transposed = self._node("Transpose", maps, perm=[0, 1, 3, 2])
            maps = self._node("MatMul", transposed, matrix)
        return maps

    def to_tokens(self, leading: str, maps: str) -> str:
        flat_maps = self._node("Reshape", maps, self._constant([0, 0, -1]))
        image_count = self._node("Shape", maps, end=1)
        shape = self._node("Concat", image_count, self._constant([1, 1]), axis=0)
        leading_tokens = self._node("Expand", leading, shape)
        patch_tokens = self._node("Transpose", flat_maps, perm=[0, 2, 1])
        return self._node("Concat", leading_tokens, patch_tokens, axis=1)
