"""Finding a pretrained model, on the Hugging Face hub or in a folder, and reading its files.

Only JSON and safetensors are read, so no code that comes with a model is ever run.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import numpy as np

from hybridnet_cli.errors import HybridNetError, require_extra
from hybridnet_cli.features.families.backbone.architectures import DEFAULTS
from hybridnet_cli.features.families.backbone.download import (
    CONFIG,
    PREPROCESSOR,
    SHORT_NAMES,
    WEIGHTS,
    downloaded,
)
from hybridnet_cli.runtime.arrays import Array

CONFIG_KEYS = {
    *("model_type", "num_channels", "hidden_act"),
    *("embedding_size", "hidden_sizes", "depths", "layer_type"),
    *("downsample_in_first_stage", "downsample_in_bottleneck"),
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "mlp_ratio"),
    *("image_size", "patch_size", "layer_norm_eps", "qkv_bias", "layerscale_value"),
    *("use_swiglu_ffn", "use_mask_token", "num_register_tokens"),
}
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]  # The mean and the deviation.


@dataclass(frozen=True)
class Checkpoint:
    """The files of a ResNet, ViT or DINOv2."""

    name: str  # as it was given

    @property
    def folder(self) -> Path | None:
        path = Path(self.name).expanduser()
        return path if self.name not in SHORT_NAMES and path.is_dir() else None

    @cached_property
    def config(self) -> dict[str, Any]:
        """What its config.json says of the architecture."""
        if not (path := self._file(CONFIG)):
            raise self._error("it has no config.json, so it is not a model of transformers")
        config = self._json(path)
        kind = config.get("model_type") or config.get("architecture") or "not named"
        if config.get("model_type") not in DEFAULTS:
            raise self._error(
                f"its architecture is {kind}; only a resnet, vit or dinov2 in the format of "
                "transformers will do, such as " + " or ".join(SHORT_NAMES.values())
            )
        if (channels := config.get("num_channels", 3)) not in (1, 3):
            raise self._error(f"it takes {channels} channels; only a gray or RGB network will do")
        for key in config.keys() & {"image_size", "patch_size"}:
            if len(sides := np.unique(config[key])) != 1 and kind != "resnet":
                raise self._error(f"its {key} is {config[key]}; only a square one will do")
            config[key] = sides.tolist()[0]
        return architecture_of(config)

    @property
    def normalization(self) -> tuple[Any, Any]:
        """The mean and deviation that it expects to be taken out of pixels from 0 to 1."""
        given = self._json(path) if (path := self._file(PREPROCESSOR)) else {}
        if given.get("do_normalize") is False:
            return [0.0] * 3, [1.0] * 3
        mean, deviation = ([0.5] * 3,) * 2 if self.config["model_type"] == "vit" else IMAGENET
        return given.get("image_mean", mean), given.get("image_std", deviation)

    @cached_property
    def weight_files(self) -> list[Path]:
        if whole := self._file(WEIGHTS):
            return [whole]
        index = self._file(f"{WEIGHTS}.index.json")
        names = sorted(set(self._json(index).get("weight_map", {}).values())) if index else []
        paths = [path for name in names if (path := self._file(Path(name).name))]
        if not paths or len(paths) < len(names):
            raise self._error(f"it has no {WEIGHTS}; weights in other formats are not read")
        return paths

    @property
    def checksum(self) -> str:
        """Of all that is read, so that a folder that has changed is another model."""
        settings = json.dumps([self.config, self.normalization], sort_keys=True).encode()
        hashes = [_file_hash(path, path.stat().st_mtime_ns) for path in self.weight_files]
        return sha256(b"".join(hashes) + settings).hexdigest()[:16]

    def arrays(self) -> dict[str, Array]:
        """All that the network is built from: `config`, `mean`, `deviation` and `weights/...`."""
        import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.
        from safetensors.numpy import load_file

        mean, deviation = self.normalization
        arrays: dict[str, Array] = {
            "config": np.frombuffer(json.dumps(self.config, sort_keys=True).encode(), np.uint8),
            "mean": np.array(mean, np.float32),
            "deviation": np.array(deviation, np.float32),
        }
        for path in self.weight_files:
            with self._reading(path):
                arrays |= {
                    f"weights/{name}": array if array.dtype.kind == "i" else np.asarray(array, "f4")
                    for name, array in load_file(path).items()
                    if not name.startswith("classifier.")
                }
        return arrays

    def _file(self, name: str) -> Path | None:
        """One of its files, or None if it has no such file."""
        if folder := self.folder:
            return folder / name if (folder / name).is_file() else None
        return downloaded(self.name, name)

    def _json(self, path: Path) -> dict[str, Any]:
        with self._reading(path):
            return dict(json.loads(path.read_bytes()))

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # safetensors has a kind of its own.
            raise self._error(f"{path} cannot be read ({error})") from None

    def _error(self, cause: str) -> HybridNetError:
        return HybridNetError(f"--pretrained {self.name}: {cause}")


def architecture_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """Only the known keys of a config. Others may hold a path, which a file must not keep."""
    return {key: value for key, value in config.items() if key in CONFIG_KEYS}


def checkpoint(name: str) -> Checkpoint:
    require_extra("pretrained", "a pretrained network")
    return Checkpoint(name)


@lru_cache(16)
def _file_hash(path: Path, modified: int) -> bytes:
    with path.open("rb") as file:
        return file_digest(file, "sha256").digest()
