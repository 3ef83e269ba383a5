"""A user can fix these errors. A message names the file, the cause and the remedy."""

from importlib.util import find_spec

# The modules that each optional extra installs. Each module has the name of its package.
EXTRAS = {
    "dask": ["distributed"],
    "heic": ["pillow_heif"],
    "onnx": ["onnx", "onnxruntime", "onnxscript"],
    "parquet": ["pyarrow"],
    "pretrained": ["huggingface_hub", "ml_dtypes", "onnx", "onnxruntime", "safetensors"],
}


class HybridNetError(Exception):
    """An error for bad or mismatched input, or for an output that cannot be written."""


class SettingsError(HybridNetError, ValueError):
    """An error for settings that are wrong whatever the input."""


def require_extra(extra: str, needed_by: str) -> None:
    """Refuse to go on unless the packages of an optional extra are installed."""
    modules = EXTRAS[extra]
    if not all(find_spec(module) for module in modules):
        packages = " ".join(modules).replace("_", "-")
        raise HybridNetError(
            f"{needed_by} needs the `{extra}` extra; install it with: pip install {packages}"
        )
