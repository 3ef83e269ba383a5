"""ResNet, ViT and DINOv2, written over a few operations that onnxruntime and torch each supply.

Weights are named as in the checkpoints that transformers saves in their original format.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array

# For each activation that a config may name, the name by which `Operations` know it.
ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "quick_gelu": "quick_gelu",
    "silu": "silu",
    "mish": "mish",
    "tanh": "tanh",
    "sigmoid": "sigmoid",
    "leaky_relu": "leaky_relu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_python": "gelu",
    "swish": "silu",
}
MAX_LAYERS = 1000

_TRANSFORMER_DEFAULTS = {
    "hidden_act": "gelu",
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "patch_size": 16,
}
# For each model_type, the values that transformers assumes where a config gives none.
DEFAULTS: dict[str, dict[str, Any]] = {
    "resnet": {
        "hidden_act": "relu",
        "hidden_sizes": [256, 512, 1024, 2048],
        "depths": [3, 4, 6, 3],
        "layer_type": "bottleneck",
    },
    "vit": _TRANSFORMER_DEFAULTS | {"layer_norm_eps": 1e-12},
    "dinov2": _TRANSFORMER_DEFAULTS | {"patch_size": 14},
    "dinov2_with_registers": _TRANSFORMER_DEFAULTS,
}


class Operations(Protocol):
    """The operations in which the architectures are written.

    Maps are N×C×h×w, and tokens are N × tokens × C. `name` is that of a layer's weights.
    """

    def weight(self, name: str) -> Any:
        """Return one of the network's arrays."""

    def add(self, first: Any, second: Any) -> Any:
        """Add two values, element by element."""

    def multiply(self, first: Any, second: Any) -> Any:
        """Multiply two values, element by element."""

    def split_in_half(self, tokens: Any) -> tuple[Any, Any]:
        """Return the first and the second half of each token's channels."""

    def activate(self, values: Any, function: str) -> Any:
        """Apply an activation function, which is one of the values of ACTIVATIONS."""

    def convolve(self, maps: Any, name: str, stride: int, padding: int) -> Any:
        """Apply a convolutional layer."""

    def batch_norm(self, maps: Any, name: str) -> Any:
        """Apply batch normalisation with its stored statistics."""

    def max_pool(self, maps: Any) -> Any:
        """Take the maximum over 3×3 positions, at a stride of 2."""

    def linear(self, tokens: Any, name: str) -> Any:
        """Apply a dense layer to each token."""

    def layer_norm(self, tokens: Any, name: str, epsilon: float) -> Any:
        """Apply layer normalisation to each token."""

    def attend(self, queries: Any, keys: Any, values: Any, heads: int, width: int) -> Any:
        """Apply scaled dot-product attention, with `heads` heads of `width` channels each."""

    def resize_like(self, maps: Any, other: Any, antialias: bool) -> Any:
        """Bring maps to the height and width of other maps, by bicubic interpolation."""

    def to_tokens(self, leading: Any, maps: Any) -> Any:
        """Return the tokens that every image starts with, and then one for each map position."""


class Architecture(ABC):
    """A network as a chain of layers, made from the arrays of a `Checkpoint`."""

    def __init__(self, name: str, config: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        self.name = name
        self.config = with_defaults(config)
        self.widths = layer_widths(config)
        self.channels = config.get("num_channels", 3)
        model_prefix = f"{config['model_type']}."
        self.weights = {
            key.removeprefix("weights/").removeprefix(model_prefix): np.asarray(array, np.float32)
            for key, array in arrays.items()
            if key.startswith("weights/") and array.dtype.kind == "f"
        }

        mean = np.broadcast_to(arrays["mean"], 3)[: self.channels, None, None]
        deviation = np.broadcast_to(arrays["deviation"], 3)[: self.channels, None, None]
        if not (np.isfinite(mean).all() and (deviation > 0).all()):
            raise mismatch_error(name, "image_mean must be a number, and image_std above 0")
        self.weights["scale"] = 1 / deviation
        self.weights["offset"] = -mean / deviation

        activation = self.config["hidden_act"]
        if activation not in ACTIVATIONS:
            raise HybridNetError(
                f"{name}: its config has the hidden_act {activation!r}, which is not supported; "
                f"choose a network with one of {', '.join(ACTIVATIONS)}"
            )
        self.activation = ACTIVATIONS[activation]

    @property
    def middle_layers(self) -> list[int]:
        """The numbers, counted from 1, of the layers at half and three quarters of the depth."""
        depth = len(self.widths)
        return sorted({max(1, depth // 2), max(1, 3 * depth // 4)})

    def weight(self, name: str) -> Array:
        """Return one of the network's arrays, or raise an error that names it if it is missing."""
        if name not in self.weights:
            raise HybridNetError(
                f"{self.name}: its weights lack {name}; get a complete copy, or use another network"
            )
        return self.weights[name]

    def has_bias(self, name: str) -> bool:
        """Tell whether a layer should have a bias, which only a few kinds of layer may lack."""
        is_optional = name.endswith((".convolution", ".query", ".key", ".value"))
        return not is_optional or f"{name}.bias" in self.weights

    def layers(self, images: Any, run: Callable[[int, Any], Any]) -> Iterator[tuple[Any, Any]]:
        """Yield each layer's maps N×h×w×C and any class token N×C, for images N×3×H×W from 0 to 1.

        `run` computes `layer` for an index and a state. A layer is computed only when it is asked
        for.
        """
        state = images[:, : self.channels]
        for index, width in enumerate(self.widths):
            state, output = run(index, state)
            maps, token = self._maps_and_token(output, images.shape[2:])
            if maps.shape[3] != width:
                raise mismatch_error(self.name, f"layer {index + 1} has {maps.shape[3]} channels")
            yield maps, token

    def layer(self, ops: Operations, index: int, state: Any) -> tuple[Any, Any]:
        """Return the state for the next layer, and this one's output. Layer 0 takes the images."""
        if index == 0:
            scaled = ops.multiply(state, ops.weight("scale"))
            state = self._embed(ops, ops.add(scaled, ops.weight("offset")))
        return self._layer(ops, index, state)

    @abstractmethod
    def _embed(self, ops: Operations, pixels: Any) -> Any:
        """Return the state for the first layer, from normalised pixels."""

    @abstractmethod
    def _layer(self, ops: Operations, index: int, state: Any) -> tuple[Any, Any]:
        """Return the state for the next layer, and this one's output."""

    @abstractmethod
    def _maps_and_token(self, output: Any, size: tuple[int, int]) -> tuple[Any, Any]:
        """Split a layer's output, for images of this size, into maps and a class token or None."""


class ResNet(Architecture):
    """A residual network, each stage of which counts as one layer."""

    def _embed(self, ops: Operations, pixels: Any) -> Any:
        maps = self._convolve(ops, pixels, "embedder.embedder", stride=2)
        return ops.max_pool(ops.activate(maps, self.activation))

    def _layer(self, ops: Operations, index: int, state: Any) -> tuple[Any, Any]:
        downsamples = index > 0 or self.config.get("downsample_in_first_stage")
        for block in range(self.config["depths"][index]):
            stride = 2 if downsamples and block == 0 else 1
            name = f"encoder.stages.{index}.layers.{block}"
            state = self._residual_block(ops, state, name, stride)
        return state, state

    def _residual_block(self, ops: Operations, maps: Any, name: str, stride: int) -> Any:
        if self.config["layer_type"] == "basic":
            strides = [stride, 1]
        elif self.config.get("downsample_in_bottleneck"):
            strides = [stride, 1, 1]
        else:
            strides = [1, stride, 1]

        shortcut = maps
        if stride > 1 or f"{name}.shortcut.convolution.weight" in self.weights:
            shortcut = self._convolve(ops, maps, f"{name}.shortcut", stride)

        for index, layer_stride in enumerate(strides):
            if index > 0:
                maps = ops.activate(maps, "relu")
            maps = self._convolve(ops, maps, f"{name}.layer.{index}", layer_stride)
        return ops.activate(ops.add(maps, shortcut), self.activation)

    def _convolve(self, ops: Operations, maps: Any, name: str, stride: int) -> Any:
        """Apply a padded convolution and its batch normalisation."""
        padding = self.weight(f"{name}.convolution.weight").shape[-1] // 2
        maps = ops.convolve(maps, f"{name}.convolution", stride, padding)
        return ops.batch_norm(maps, f"{name}.normalization")

    def _maps_and_token(self, output: Any, size: tuple[int, int]) -> tuple[Any, Any]:
        channels_last = output.swapaxes(1, 2).swapaxes(2, 3)
        return channels_last, None


class Transformer(Architecture):
    """A ViT or a DINOv2, of which every layer's output goes through the last normalisation."""

    def __init__(self, name: str, config: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        super().__init__(name, config, arrays)
        self._is_vit = config["model_type"] == "vit"
        self._has_registers = config["model_type"] == "dinov2_with_registers"

        patch_side = self.weight("embeddings.patch_embeddings.projection.weight").shape[-1]
        if patch_side != self.config["patch_size"]:
            raise mismatch_error(name, f"its patches have a side of {patch_side}")

        # The first position embedding is the class token's, and the others form a square grid.
        positions = self.weight("embeddings.position_embeddings")[0]
        leading_tokens = [self.weight("embeddings.cls_token") + positions[0]]
        if self._has_registers:
            leading_tokens.append(self.weight("embeddings.register_tokens"))
        self.weights["leading"] = np.concatenate(leading_tokens, axis=1)

        grid_side = round((len(positions) - 1) ** 0.5)
        self.weights["positions"] = positions[1:].T.reshape(1, -1, grid_side, grid_side)

    def _embed(self, ops: Operations, pixels: Any) -> Any:
        name = "embeddings.patch_embeddings.projection"
        patches = ops.convolve(pixels, name, stride=self.config["patch_size"], padding=0)
        positions = ops.resize_like(ops.weight("positions"), patches, antialias=self._has_registers)
        return ops.to_tokens(ops.weight("leading"), ops.add(patches, positions))

    def _layer(self, ops: Operations, index: int, state: Any) -> tuple[Any, Any]:
        name = f"encoder.layer.{index}"
        attention_norm = "layernorm_before" if self._is_vit else "norm1"
        mlp_norm = "layernorm_after" if self._is_vit else "norm2"

        change = self._attend(ops, self._normalise(ops, state, f"{name}.{attention_norm}"), name)
        state = self._add_residual(ops, state, change, f"{name}.layer_scale1")

        change = self._mlp(ops, self._normalise(ops, state, f"{name}.{mlp_norm}"), name)
        state = self._add_residual(ops, state, change, f"{name}.layer_scale2")
        return state, self._normalise(ops, state, "layernorm")

    def _normalise(self, ops: Operations, tokens: Any, name: str) -> Any:
        return ops.layer_norm(tokens, name, self.config["layer_norm_eps"])

    def _add_residual(self, ops: Operations, tokens: Any, change: Any, scale_name: str) -> Any:
        """Add a change to the tokens. DINOv2 first scales each of its channels."""
        if not self._is_vit:
            change = ops.multiply(change, ops.weight(f"{scale_name}.lambda1"))
        return ops.add(tokens, change)

    def _attend(self, ops: Operations, tokens: Any, name: str) -> Any:
        queries = ops.linear(tokens, f"{name}.attention.attention.query")
        keys = ops.linear(tokens, f"{name}.attention.attention.key")
        values = ops.linear(tokens, f"{name}.attention.attention.value")
        heads = self.config["num_attention_heads"]
        attended = ops.attend(queries, keys, values, heads, self.config["hidden_size"] // heads)
        return ops.linear(attended, f"{name}.attention.output.dense")

    def _mlp(self, ops: Operations, tokens: Any, name: str) -> Any:
        if self.config.get("use_swiglu_ffn"):
            gates, values = ops.split_in_half(ops.linear(tokens, f"{name}.mlp.weights_in"))
            hidden = ops.multiply(ops.activate(gates, "silu"), values)
            return ops.linear(hidden, f"{name}.mlp.weights_out")

        first_layer = "intermediate.dense" if self._is_vit else "mlp.fc1"
        second_layer = "output.dense" if self._is_vit else "mlp.fc2"
        hidden = ops.activate(ops.linear(tokens, f"{name}.{first_layer}"), self.activation)
        return ops.linear(hidden, f"{name}.{second_layer}")

    def _maps_and_token(self, output: Any, size: tuple[int, int]) -> tuple[Any, Any]:
        count, _, channels = output.shape
        height = size[0] // self.config["patch_size"]
        width = size[1] // self.config["patch_size"]
        leading_count = self.weights["leading"].shape[1]
        maps = output[:, leading_count:].reshape(count, height, width, channels)
        return maps, output[:, 0]


def build_architecture(
    name: str, config: Mapping[str, Any], arrays: Mapping[str, Array]
) -> Architecture:
    """Return the network that a config describes. `name` is what messages will call it."""
    architecture_class = ResNet if config["model_type"] == "resnet" else Transformer
    try:
        return architecture_class(name, config, arrays)
    except (ValueError, TypeError, IndexError) as error:
        raise mismatch_error(name, error) from None


def mismatch_error(name: str, cause: object) -> HybridNetError:
    """Return the error for a network whose weights are not those that its config describes."""
    return HybridNetError(
        f"{name}: its weights do not fit its config ({cause}); get a new copy, or use another "
        "network"
    )


def with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """Complete a config with the values that transformers would assume."""
    return DEFAULTS[config["model_type"]] | dict(config)


def layer_widths(config: Mapping[str, Any]) -> list[int]:
    """Return the number of channels in each of a ResNet's stages or a transformer's layers."""
    config = with_defaults(config)
    if config["model_type"] == "resnet":
        return config["hidden_sizes"]
    if not 0 < config["num_hidden_layers"] <= MAX_LAYERS:
        raise HybridNetError(
            f"the pretrained network's config has {config['num_hidden_layers']} layers, but "
            f"num_hidden_layers must be from 1 to {MAX_LAYERS:,}; use another network"
        )
    return [config["hidden_size"]] * config["num_hidden_layers"]
