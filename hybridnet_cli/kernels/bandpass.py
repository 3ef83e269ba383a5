"""The kernel of the contrast maps, which makes one pass over an image and stores no response."""

import numpy as np

from hybridnet_cli.kernels.compiling import kernel
from hybridnet_cli.runtime.arrays import Array


def halved_energies(image: Array) -> Array:
    """Return the squares of how much lighter and darker each pixel is than its 3×3 blur.

    The image is C×H×W. The squares are averaged over 2×2 pixels, and come as 2·C × h × w, with the
    lighter first.
    """
    channels, height, width = image.shape
    out = np.empty((2, channels, (height + 1) // 2, (width + 1) // 2), np.float32)
    lines = np.empty((3, width + 2), np.float32)
    _halved_energies(np.ascontiguousarray(image, np.float32), lines, out)
    return out.reshape(2 * channels, *out.shape[2:])


@kernel
def _halved_energies(image: Array, lines: Array, out: Array) -> None:
    """Fill `out`, 2 × C × h × w. Beyond an edge, the last line of pixels is repeated."""
    channels, height, width = image.shape
    blurred, lighter, darker = lines[0], lines[1], lines[2]
    zero, quarter, half = np.float32(0), np.float32(0.25), np.float32(0.5)
    for channel in range(channels):
        for out_y in range(out.shape[2]):
            lighter[:] = 0
            darker[:] = 0
            for y in 2 * out_y, min(2 * out_y + 1, height - 1):
                above = image[channel, max(y - 1, 0)]
                row = image[channel, y]
                below = image[channel, min(y + 1, height - 1)]
                for x in range(width):
                    blurred[x + 1] = (above[x] + below[x]) * quarter + row[x] * half
                blurred[0] = blurred[1]
                blurred[width + 1] = blurred[width]

                for x in range(width):
                    surround = (blurred[x] + blurred[x + 2]) * quarter + blurred[x + 1] * half
                    difference = row[x] - surround
                    lighter[x] += max(difference, zero) ** 2
                    darker[x] += min(difference, zero) ** 2

            lighter[width] = lighter[width - 1]
            darker[width] = darker[width - 1]
            for x in range(out.shape[3]):
                out[0, channel, out_y, x] = (lighter[2 * x] + lighter[2 * x + 1]) * quarter
                out[1, channel, out_y, x] = (darker[2 * x] + darker[2 * x + 1]) * quarter
