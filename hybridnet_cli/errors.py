"""The errors that a user can mend. Each message names the file, the cause and the way out."""

from importlib.util import find_spec

# By extra, the modules that it installs. Each has the name of its package.
EXTRAS = {
    "dask": ["distributed"],
    "heic": ["pillow_heif"],
    "onnx": ["onnx", "onnxruntime", "onnxscript"],
    "pretrained": ["huggingface_hub", "ml_dtypes", "onnx", "onnxruntime", "safetensors"],
}


class HybridNetError(Exception):
    """Bad or mismatched input, or an output that cannot be written."""


class SettingsError(HybridNetError, ValueError):
    """Settings that are wrong whatever the input."""


def require_extra(extra: str, needed_by: str) -> None:
    if not all(map(find_spec, EXTRAS[extra])):
        packages = " ".join(EXTRAS[extra]).replace("_", "-")
        raise HybridNetError(
            f"{needed_by} needs the `{extra}` extra; install it with: pip install {packages}"
        )
