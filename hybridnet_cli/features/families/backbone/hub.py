"""The files of a pretrained model, which are found on the Hugging Face hub or in a folder.

Only JSON and safetensors are read, so no code that comes with a model is ever run.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import numpy as np

from hybridnet_cli.errors import HybridNetError, require_extra
from hybridnet_cli.features.families.backbone.architectures import DEFAULTS
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import log

SHORT_NAMES = {"resnet18": "microsoft/resnet-18", "dinov2-small": "facebook/dinov2-small"}
LOCAL_NAME = "local"  # This is what a file calls a network that came from a folder.
CONFIG_FILE = "config.json"
PREPROCESSOR_FILE = "preprocessor_config.json"
WEIGHTS_FILE = "model.safetensors"

# These keys of a config describe the architecture.
CONFIG_KEYS = {
    "model_type",
    "num_channels",
    "hidden_act",
    # A ResNet has these.
    "embedding_size",
    "hidden_sizes",
    "depths",
    "layer_type",
    "downsample_in_first_stage",
    "downsample_in_bottleneck",
    # A transformer has these.
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "mlp_ratio",
    "image_size",
    "patch_size",
    "layer_norm_eps",
    "qkv_bias",
    "layerscale_value",
    "use_swiglu_ffn",
    "use_mask_token",
    "num_register_tokens",
}
# If its largest value lies between these, a matrix keeps three digits in half precision.
MIN_HALF_PEAK = 0.01
MAX_HALF_PEAK = float(np.finfo(np.float16).max)
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_DEVIATION = [0.229, 0.224, 0.225]

# With `save_original_format=False`, transformers names weights after its own modules. These
# patterns and replacements give the original names.
ORIGINAL_NAMES = {
    r"\.q_proj\.": ".attention.query.",
    r"\.k_proj\.": ".attention.key.",
    r"\.v_proj\.": ".attention.value.",
    r"\.o_proj\.": ".output.dense.",
    r"\.down_proj\.": ".weights_out.",
}
ORIGINAL_VIT_NAMES = {
    r"^(vit\.)?layers\.": r"\1encoder.layer.",
    r"\.mlp\.fc1\.": ".intermediate.dense.",
    r"\.mlp\.fc2\.": ".output.dense.",
}


@dataclass(frozen=True)
class Checkpoint:
    """The files of a ResNet, ViT or DINOv2."""

    name: str  # as the user gave it

    @property
    def folder(self) -> Path | None:
        """The folder that the name points to, or None for a model on the hub."""
        path = Path(self.name).expanduser()
        return path if self.name not in SHORT_NAMES and path.is_dir() else None

    @cached_property
    def config(self) -> dict[str, Any]:
        """What its config.json says of the architecture."""
        path = self._find_file(CONFIG_FILE)
        if not path:
            raise self._error(
                "it has no config.json; give a model that was saved by the transformers library"
            )
        config = self._read_json(path)

        if config.get("model_type") not in DEFAULTS:
            architecture = config.get("model_type") or config.get("architecture") or "not named"
            raise self._error(
                f"its architecture is {architecture}; give a resnet, vit or dinov2 that was saved "
                f"by the transformers library, such as {' or '.join(SHORT_NAMES.values())}"
            )

        channels = config.get("num_channels", 3)
        if channels not in (1, 3):
            raise self._error(f"it takes {channels} channels; give a gray or RGB network")

        # A size may be one number, or a height and a width.
        for key in config.keys() & {"image_size", "patch_size"}:
            sides = np.unique(config[key])
            if len(sides) != 1 and config["model_type"] != "resnet":
                raise self._error(f"its {key} is {config[key]}; give a network with a square one")
            config[key] = sides.tolist()[0]
        return architecture_keys(config)

    @cached_property
    def normalization(self) -> tuple[Any, Any]:
        """The mean and deviation by which it expects pixels from 0 to 1 to be normalised."""
        is_vit = self.config["model_type"] == "vit"
        mean = [0.5] * 3 if is_vit else IMAGENET_MEAN
        deviation = [0.5] * 3 if is_vit else IMAGENET_DEVIATION

        path = self._find_file(PREPROCESSOR_FILE)
        if not path:
            note(
                f"--pretrained {self.name}: its {PREPROCESSOR_FILE} is missing or cannot be "
                f"fetched, so pixels are normalised as is usual for its architecture, with the "
                f"mean {mean} and the deviation {deviation}. If it was trained with others, the "
                "results will be worse; get that file, and put it beside its config.json"
            )
            return mean, deviation

        preprocessor = self._read_json(path)
        if preprocessor.get("do_normalize") is False:
            return [0.0] * 3, [1.0] * 3
        return preprocessor.get("image_mean", mean), preprocessor.get("image_std", deviation)

    @cached_property
    def weight_files(self) -> list[Path]:
        """The one file that holds its weights, or all their shards."""
        single_file = self._find_file(WEIGHTS_FILE)
        if single_file:
            return [single_file]

        index = self._find_file(f"{WEIGHTS_FILE}.index.json")
        shard_of_weight = self._read_json(index).get("weight_map", {}) if index else {}
        shard_names = sorted(set(shard_of_weight.values()))
        lookups = [self._find_file(Path(name).name) for name in shard_names]
        shards = [path for path in lookups if path]
        if not shards or len(shards) < len(shard_names):
            raise self._error(
                f"it has no {WEIGHTS_FILE}, and weights in other formats are not read; give a "
                "model that was saved as safetensors"
            )
        return shards

    @property
    def checksum(self) -> str:
        """A hash of all that is read, so that a folder that has changed counts as another model."""
        settings = json.dumps([self.config, self.normalization], sort_keys=True).encode()
        hashes = [_file_hash(path, path.stat().st_mtime_ns) for path in self.weight_files]
        return sha256(b"".join(hashes) + settings).hexdigest()[:16]

    def arrays(self) -> dict[str, Array]:
        """Read all that the network is built from: `config`, `mean`, `deviation`, `weights/...`."""
        import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.
        from safetensors.numpy import load_file

        mean, deviation = self.normalization
        config_bytes = json.dumps(self.config, sort_keys=True).encode()
        arrays: dict[str, Array] = {
            "config": np.frombuffer(config_bytes, np.uint8),
            "mean": np.array(mean, np.float32),
            "deviation": np.array(deviation, np.float32),
        }
        weights = {}
        for path in self.weight_files:
            with self._reading(path):
                for name, array in load_file(path).items():
                    if name.startswith("classifier."):
                        continue
                    is_integer = array.dtype.kind == "i"
                    weights[name] = array if is_integer else _compact(np.asarray(array, "f4"))

        with self._reading(self.weight_files[0]):
            weights = _in_original_format(weights, self.config["model_type"])
        return arrays | {f"weights/{name}": array for name, array in weights.items()}

    def _find_file(self, name: str) -> Path | None:
        """Return the path of one of its files, or None if it has no such file."""
        folder = self.folder
        if not folder:
            return download(self.name, name)
        path = folder / name
        return path if path.is_file() else None

    def _read_json(self, path: Path) -> dict[str, Any]:
        with self._reading(path):
            return dict(json.loads(path.read_bytes()))

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        """Turn any error within the block into one that names this file."""
        try:
            yield
        except Exception as error:  # safetensors has an exception class of its own.
            raise self._error(f"{path} cannot be read ({error}); get a new copy of it") from None

    def _error(self, cause: str) -> HybridNetError:
        return HybridNetError(f"--pretrained {self.name}: {cause}")


def _compact(weights: Array) -> Array:
    """Round a matrix of weights to half precision, unless its values are too large or too small.

    That halves every file that holds the network. The network itself still runs in float32.
    """
    if weights.ndim < 2:  # Biases and the statistics of normalisation are few, and sensitive.
        return weights
    largest = np.abs(weights).max(initial=0)
    return weights.astype(np.float16) if MIN_HALF_PEAK <= largest <= MAX_HALF_PEAK else weights


def _in_original_format(weights: Mapping[str, Array], model_type: str) -> dict[str, Array]:
    """Return weights as the original checkpoints have them, however transformers saved them."""
    replacements = ORIGINAL_NAMES | (ORIGINAL_VIT_NAMES if model_type == "vit" else {})
    originals = {}
    for name, array in weights.items():
        for pattern, replacement in replacements.items():
            name = re.sub(pattern, replacement, name)
        originals[name] = array

    # The gates and the values of a SwiGLU layer were originally one matrix.
    for name in [name for name in originals if ".gate_proj." in name]:
        gates = originals.pop(name)
        values = originals.pop(name.replace(".gate_proj.", ".up_proj."))
        originals[name.replace(".gate_proj.", ".weights_in.")] = np.concatenate([gates, values])
    return originals


def open_checkpoint(name: str) -> Checkpoint:
    """Return the model of this name, once it is clear that the libraries for it are installed."""
    require_extra("pretrained", "a pretrained network")
    return Checkpoint(name)


def architecture_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return only the known keys of a config. Others may hold a path, which no file may keep."""
    return {key: value for key, value in config.items() if key in CONFIG_KEYS}


@cache  # With no network, the hub's library tries for half a minute each time.
def download(model_name: str, file_name: str) -> Path | None:
    """Return the path of a model's file in the hub's cache, or None if it has no such file.

    The hub is asked only if the cache cannot tell. All files are of the same revision as the
    config, which is the name of the config's folder in the cache.
    """
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository = SHORT_NAMES.get(model_name, model_name)
    config = None if file_name == CONFIG_FILE else download(model_name, CONFIG_FILE)
    revision = config.parent.name if config else None
    try:
        cached = try_to_load_from_cache(repository, file_name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        if cached is not None:  # The cache knows that there is no such file.
            return None
        if file_name.endswith(".safetensors"):
            log.info(f"downloading {repository}: {file_name}")
        return Path(hf_hub_download(repository, file_name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError:
        cause = (
            f"access to this model is gated; ask for it at huggingface.co/{repository}, and then "
            "run `hf auth login`"
        )
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        cause = (
            "there is no such folder, and no such public model on huggingface.co; check the name, "
            f"or give {' or '.join(SHORT_NAMES)}"
        )
    except Exception as error:  # The HTTP and Xet clients have exception classes of their own.
        may_be_absent = file_name in (PREPROCESSOR_FILE, WEIGHTS_FILE)
        if config and may_be_absent and any(config.parent.glob("*.safetensors")):
            return None  # The weights are cached, whole or in shards, so the network can run.
        cause = (
            f"there is no such folder, and {repository} cannot be fetched from huggingface.co "
            f"({error.__cause__ or error}). Check the name ({', '.join(SHORT_NAMES)} or "
            f"OWNER/NAME) and the network; or run `hf download {repository} --local-dir FOLDER` on "
            "a machine that has a network, copy the folder here, and give --pretrained FOLDER"
        )
    raise HybridNetError(f"--pretrained {model_name}: {cause}")


@lru_cache(16)
def _file_hash(path: Path, modified: int) -> bytes:
    """Hash a file. The time when it was `modified` serves only as part of the cache's key."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").digest()
