"""MATLAB files in Deng Cai's layout: `fea` has one square image a row, in column-major order."""

from math import isqrt
from pathlib import Path

from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.images.stacks import StackSource


def open_mat(path: Path) -> StackSource:
    from scipy.io import loadmat

    arrays = loadmat(path)
    if "fea" not in arrays:
        raise HybridNetError(f"{path}: there is no variable `fea` in it")
    side = isqrt(arrays["fea"].shape[1])
    images = arrays["fea"].reshape(-1, side, side).transpose(0, 2, 1)
    return StackSource(str(path), images, arrays.get("gnd"))
