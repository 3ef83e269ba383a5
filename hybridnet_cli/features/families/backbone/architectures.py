"""ResNet, ViT and DINOv2, written over a few operations that onnxruntime and torch each supply.

Weights are named as in the checkpoints that transformers saves.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.runtime.arrays import Array

# By its name in a config, the activation that `Operations` know it as.
ACTIVATIONS = {
    **{name: name for name in "relu gelu quick_gelu silu mish tanh sigmoid leaky_relu".split()},
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh"], "gelu_tanh"),
    "gelu_python": "gelu",
    "swish": "silu",
}
MOST_LAYERS = 1000
_TRANSFORMER = {
    "hidden_act": "gelu",
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "patch_size": 16,
}
# By model_type, what transformers assumes where a config is silent.
DEFAULTS: dict[str, dict[str, Any]] = {
    "resnet": {
        "hidden_act": "relu",
        "hidden_sizes": [256, 512, 1024, 2048],
        "depths": [3, 4, 6, 3],
        "layer_type": "bottleneck",
    },
    "vit": _TRANSFORMER | {"layer_norm_eps": 1e-12},
    "dinov2": _TRANSFORMER | {"patch_size": 14},
    "dinov2_with_registers": _TRANSFORMER,
}


class Operations(Protocol):
    """Maps are N×C×h×w, and tokens N × tokens × C. `name` is that of a layer's weights."""

    def weight(self, name: str) -> Any: ...
    def add(self, first: Any, second: Any) -> Any: ...
    def multiply(self, first: Any, second: Any) -> Any: ...
    def halves(self, tokens: Any) -> tuple[Any, Any]: ...
    def activate(self, values: Any, function: str) -> Any: ...
    def convolve(self, maps: Any, name: str, stride: int, padding: int) -> Any: ...
    def batch_norm(self, maps: Any, name: str) -> Any: ...
    def max_pool(self, maps: Any) -> Any: ...
    def linear(self, tokens: Any, name: str) -> Any: ...
    def layer_norm(self, tokens: Any, name: str, epsilon: float) -> Any: ...
    def attend(self, queries: Any, keys: Any, values: Any, heads: int, width: int) -> Any: ...

    def resize_like(self, maps: Any, other: Any, antialias: bool) -> Any:
        """To the height and width of the other maps, by bicubic interpolation."""

    def tokens(self, leading: Any, maps: Any) -> Any:
        """Tokens that every image starts with, and then one for each place of its maps."""


class Architecture(ABC):
    """A network as a chain of layers. It is made from the arrays of a `Checkpoint`."""

    def __init__(self, name: str, config: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        self.name, self.config = name, DEFAULTS[config["model_type"]] | dict(config)
        self.widths = layer_widths(config)
        self.weights = {
            key.removeprefix("weights/").removeprefix(f"{config['model_type']}."): array
            for key, array in arrays.items()
            if key.startswith("weights/") and array.dtype.kind == "f"
        }
        self.channels = config.get("num_channels", 3)
        mean, deviation = (
            np.broadcast_to(arrays[key], 3)[: self.channels, None, None]
            for key in ("mean", "deviation")
        )
        if not (np.isfinite(mean).all() and (deviation > 0).all()):
            raise self.misfit("image_mean must be a number, and image_std above 0")
        self.weights |= {"scale": 1 / deviation, "offset": -mean / deviation}
        if self.config["hidden_act"] not in ACTIVATIONS:
            raise HybridNetError(f"{name}: its hidden_act is none of {', '.join(ACTIVATIONS)}")
        self.activation = ACTIVATIONS[self.config["hidden_act"]]

    @property
    def middle_layers(self) -> list[int]:
        """Counted from 1."""
        return sorted({max(1, len(self.widths) // 2), max(1, 3 * len(self.widths) // 4)})

    def weight(self, name: str) -> Array:
        if name not in self.weights:
            raise HybridNetError(f"{self.name}: its weights lack {name}")
        return self.weights[name]

    def has_bias(self, name: str) -> bool:
        """Only a few kinds of layer may go without."""
        optional = name.endswith((".convolution", ".query", ".key", ".value"))
        return not optional or f"{name}.bias" in self.weights

    def misfit(self, cause: object) -> HybridNetError:
        return HybridNetError(f"{self.name}: its weights do not fit its config ({cause})")

    def layers(self, images: Any, run: Callable[[int, Any], Any]) -> Iterator[tuple[Any, Any]]:
        """For images N×3×H×W from 0 to 1: each layer's maps N×h×w×C, and any class token N×C.

        `run` computes a numbered `layer`. Later ones are computed only when they are asked for.
        """
        state = images[:, : self.channels]
        for number, width in enumerate(self.widths):
            state, output = run(number, state)
            maps, token = self._maps_and_token(output, images.shape[2:])
            if maps.shape[3] != width:
                raise self.misfit(f"layer {number + 1} has {maps.shape[3]} channels")
            yield maps, token

    def layer(self, ops: Operations, number: int, state: Any) -> tuple[Any, Any]:
        """The state for the next layer, and this one's output. Layer 0 takes the images."""
        if number == 0:
            scaled = ops.multiply(state, ops.weight("scale"))
            state = self._embed(ops, ops.add(scaled, ops.weight("offset")))
        return self._layer(ops, number, state)

    @abstractmethod
    def _embed(self, ops: Operations, pixels: Any) -> Any: ...

    @abstractmethod
    def _layer(self, ops: Operations, number: int, state: Any) -> tuple[Any, Any]: ...

    @abstractmethod
    def _maps_and_token(self, output: Any, size: tuple[int, int]) -> tuple[Any, Any]: ...


class ResNet(Architecture):
    """Its layers are its stages."""

    def _embed(self, ops: Operations, pixels: Any) -> Any:
        maps = self._convolve(ops, pixels, "embedder.embedder", 2)
        return ops.max_pool(ops.activate(maps, self.activation))

    def _layer(self, ops: Operations, number: int, state: Any) -> tuple[Any, Any]:
        halves = number > 0 or self.config.get("downsample_in_first_stage")
        for block in range(self.config["depths"][number]):
            stride = 2 if halves and block == 0 else 1
            state = self._block(ops, state, f"encoder.stages.{number}.layers.{block}", stride)
        return state, state

    def _block(self, ops: Operations, maps: Any, name: str, stride: int) -> Any:
        if self.config["layer_type"] == "basic":
            strides = [stride, 1]
        elif self.config.get("downsample_in_bottleneck"):
            strides = [stride, 1, 1]
        else:
            strides = [1, stride, 1]
        shortcut = maps
        if stride > 1 or f"{name}.shortcut.convolution.weight" in self.weights:
            shortcut = self._convolve(ops, maps, f"{name}.shortcut", stride)
        for number, step in enumerate(strides):
            maps = ops.activate(maps, "relu") if number else maps
            maps = self._convolve(ops, maps, f"{name}.layer.{number}", step)
        return ops.activate(ops.add(maps, shortcut), self.activation)

    def _convolve(self, ops: Operations, maps: Any, name: str, stride: int) -> Any:
        padding = self.weight(f"{name}.convolution.weight").shape[-1] // 2
        maps = ops.convolve(maps, f"{name}.convolution", stride, padding)
        return ops.batch_norm(maps, f"{name}.normalization")

    def _maps_and_token(self, output: Any, size: tuple[int, int]) -> tuple[Any, Any]:
        return output.swapaxes(1, 2).swapaxes(2, 3), None


class Transformer(Architecture):
    """A ViT or a DINOv2. Every layer's output goes through the network's last normalisation."""

    def __init__(self, name: str, config: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        super().__init__(name, config, arrays)
        kernels = self.weight("embeddings.patch_embeddings.projection.weight")
        if kernels.shape[-1] != self.config["patch_size"]:
            raise self.misfit(f"its patches have a side of {kernels.shape[-1]}")
        positions = self.weight("embeddings.position_embeddings")[0]
        side, leading = round((len(positions) - 1) ** 0.5), [self.weight("embeddings.cls_token")]
        leading[0] = leading[0] + positions[0]
        self._has_registers = config["model_type"] == "dinov2_with_registers"
        if self._has_registers:
            leading.append(self.weight("embeddings.register_tokens"))
        self.weights["leading"] = np.concatenate(leading, axis=1)
        self.weights["positions"] = positions[1:].T.reshape(1, -1, side, side)

    def _embed(self, ops: Operations, pixels: Any) -> Any:
        name = "embeddings.patch_embeddings.projection"
        patches = ops.convolve(pixels, name, self.config["patch_size"], 0)
        positions = ops.resize_like(ops.weight("positions"), patches, self._has_registers)
        return ops.tokens(ops.weight("leading"), ops.add(patches, positions))

    def _layer(self, ops: Operations, number: int, state: Any) -> tuple[Any, Any]:
        name, epsilon = f"encoder.layer.{number}", self.config["layer_norm_eps"]
        is_vit = self.config["model_type"] == "vit"
        norms = ("layernorm_before", "layernorm_after") if is_vit else ("norm1", "norm2")
        for count, (norm, step) in enumerate(zip(norms, (self._attend, self._mlp), strict=True), 1):
            change = step(ops, ops.layer_norm(state, f"{name}.{norm}", epsilon), name)
            if not is_vit:
                change = ops.multiply(change, ops.weight(f"{name}.layer_scale{count}.lambda1"))
            state = ops.add(state, change)
        return state, ops.layer_norm(state, "layernorm", epsilon)

    def _attend(self, ops: Operations, tokens: Any, name: str) -> Any:
        queries, keys, values = (
            ops.linear(tokens, f"{name}.attention.attention.{part}")
            for part in ("query", "key", "value")
        )
        heads = self.config["num_attention_heads"]
        attended = ops.attend(queries, keys, values, heads, self.config["hidden_size"] // heads)
        return ops.linear(attended, f"{name}.attention.output.dense")

    def _mlp(self, ops: Operations, tokens: Any, name: str) -> Any:
        if self.config.get("use_swiglu_ffn"):
            gates, values = ops.halves(ops.linear(tokens, f"{name}.mlp.weights_in"))
            hidden = ops.multiply(ops.activate(gates, "silu"), values)
            return ops.linear(hidden, f"{name}.mlp.weights_out")
        is_vit = self.config["model_type"] == "vit"
        first, last = ("intermediate.dense", "output.dense") if is_vit else ("mlp.fc1", "mlp.fc2")
        hidden = ops.activate(ops.linear(tokens, f"{name}.{first}"), self.activation)
        return ops.linear(hidden, f"{name}.{last}")

    def _maps_and_token(self, output: Any, size: tuple[int, int]) -> tuple[Any, Any]:
        height, width = (side // self.config["patch_size"] for side in size)
        patches = output[:, self.weights["leading"].shape[1] :]
        return patches.reshape(output.shape[0], height, width, output.shape[2]), output[:, 0]


def layer_widths(config: Mapping[str, Any]) -> list[int]:
    """The channels of each stage or layer."""
    config = DEFAULTS[config["model_type"]] | dict(config)
    if config["model_type"] == "resnet":
        return config["hidden_sizes"]
    if not 0 < config["num_hidden_layers"] <= MOST_LAYERS:
        raise HybridNetError(f"a network's num_hidden_layers must be from 1 to {MOST_LAYERS:,}")
    return [config["hidden_size"]] * config["num_hidden_layers"]
