"""These functions turn images into pictures that an HTML page can hold."""

from base64 import b64encode
from functools import partial

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.pictures import as_picture, brightness_range, is_tiny, read_shrunk
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import in_threads


def thumbnails_as_html(images: Dataset) -> list[str]:
    """Return the HTML of a thumbnail of each image. All have the same scale of brightness."""
    thumbnails = list(in_threads(partial(read_shrunk, images), range(len(images))))
    black, white = brightness_range(thumbnails)
    return [picture_as_html(thumbnail, black, white) for thumbnail in thumbnails]


def picture_as_html(image: Array, black: float, white: float) -> str:
    """Return the HTML of an image C×H×W, given the values to show as black and white."""
    picture = as_picture(image, black, white)
    source = f"data:{picture.media_type};base64,{b64encode(picture.content).decode()}"
    css_class = "tiny" if is_tiny(image) else ""
    return f'<img alt="" class="{css_class}" src="{source}">'
