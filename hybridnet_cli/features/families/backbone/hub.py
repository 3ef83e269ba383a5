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
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.progress import log

SHORT_NAMES = {"resnet18": "microsoft/resnet-18", "dinov2-small": "facebook/dinov2-small"}
ARCHITECTURES = "resnet", "vit", "dinov2"
CONFIG_KEYS = {
    *("model_type", "num_channels", "hidden_act"),
    *("embedding_size", "hidden_sizes", "depths", "layer_type"),
    *("downsample_in_first_stage", "downsample_in_bottleneck"),
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "mlp_ratio"),
    *("image_size", "patch_size", "layer_norm_eps", "qkv_bias", "layerscale_value"),
    *("use_swiglu_ffn", "use_mask_token", "num_register_tokens"),
}
WEIGHTS = "model.safetensors"
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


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
        if not (path := self._file("config.json")):
            raise self._error("it has no config.json, so it is not a model of transformers")
        config = self._json(path)
        kind = config.get("model_type") or config.get("architecture") or "not named"
        if config.get("model_type") not in ARCHITECTURES:
            raise self._error(
                f"its architecture is {kind}; only a resnet, vit or dinov2 in the format of "
                "transformers will do, such as " + " or ".join(SHORT_NAMES.values())
            )
        return architecture_of(config)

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
        """Of the weights and config, so that a folder that has changed is another model."""
        hashes = [_file_hash(path, path.stat().st_mtime_ns) for path in self.weight_files]
        return sha256(
            b"".join(hashes) + json.dumps(self.config, sort_keys=True).encode()
        ).hexdigest()[:16]

    def arrays(self) -> dict[str, Array]:
        """All that the network is built from: `config`, `mean`, `deviation` and `weights/...`."""
        from safetensors.torch import load_file

        path = self._file("preprocessor_config.json")
        pixels = IMAGENET | (self._json(path) if path else {})
        arrays: dict[str, Array] = {
            "config": np.frombuffer(json.dumps(self.config, sort_keys=True).encode(), np.uint8),
            "mean": np.array(pixels["image_mean"], np.float32),
            "deviation": np.array(pixels["image_std"], np.float32),
        }
        for path in self.weight_files:
            with self._reading(path):
                arrays |= {
                    f"weights/{name}": (each.float() if each.is_floating_point() else each).numpy()
                    for name, each in load_file(path).items()
                    if not name.startswith("classifier.")
                }
        return arrays

    def _file(self, name: str) -> Path | None:
        """One of its files, or None if it has no such file. The hub is asked only if need be."""
        if folder := self.folder:
            return folder / name if (folder / name).is_file() else None
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        model = SHORT_NAMES.get(self.name, self.name)
        try:
            if (cached := try_to_load_from_cache(model, name)) is not None:
                return Path(cached) if isinstance(cached, str) else None
            if name.endswith(".safetensors"):
                log.info(f"downloading {model}: {name}")
            return Path(hf_hub_download(model, name))
        except errors.LocalEntryNotFoundError:
            raise self._error(
                f"there is no such folder, and {model} cannot be fetched from huggingface.co. "
                f"Check the name ({', '.join(SHORT_NAMES)} or OWNER/NAME) and the network; or run "
                f"`hf download {model} --local-dir FOLDER` on a machine that has a network, copy "
                "the folder here, and give --pretrained FOLDER"
            ) from None
        except errors.EntryNotFoundError:
            return None
        except (errors.HFValidationError, errors.RepositoryNotFoundError):
            raise self._error(
                "there is no such folder, and no such public model on huggingface.co; the short "
                "names are " + " and ".join(SHORT_NAMES)
            ) from None
        except OSError as error:
            raise self._error(f"the download failed ({error}); try again") from None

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
    """Only the known keys of a config. Others may hold a path, or name code to be fetched."""
    return {key: value for key, value in config.items() if key in CONFIG_KEYS}


def checkpoint(name: str) -> Checkpoint:
    require_extra("pretrained", "a pretrained network")
    return Checkpoint(name)


@lru_cache(16)
def _file_hash(path: Path, modified: int) -> bytes:
    with path.open("rb") as file:
        return file_digest(file, "sha256").digest()
