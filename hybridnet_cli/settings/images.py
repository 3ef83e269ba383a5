"""Settings of how images are prepared before their features are computed."""

from dataclasses import dataclass

from hybridnet_cli.errors import SettingsError
from hybridnet_cli.settings.fields import SIZE, SWITCH, Settings, Size, choice, integer, setting

# Unlike the maximum, the mean keeps dark objects, and does not grow with the number of planes.
DEFAULT_PLANE = "mean"


@dataclass(frozen=True)
class ImageSettings(Settings):
    """The size, colour and contrast that images are brought to."""

    size: Size | None = setting(
        SIZE,
        "Resize the images to this. [default: their own size, shrunk to the area of 128x128, or "
        "of 64x64 for a single network]",
    )
    gray: bool | None = setting(SWITCH, "Work in gray, or in colour. [default: as the images are]")
    fit: str = setting(
        choice("crop", "pad", "stretch"), "How to fit an image of another shape.", "stretch"
    )
    plane: str = setting(
        choice("first", "middle", "max", "mean"),
        "How a stack of planes or frames becomes one image. max suits small bright spots.",
        DEFAULT_PLANE,
    )
    contrast: str | None = setting(
        choice("none", "unit", "standard", "local"),
        "Bring each image to unit length (unit), to zero mean and unit variance (standard), or to "
        "even local contrast (local). [default: none for filters, standard for encoders]",
    )
    max_features: int = setting(integer(1), "The most features that an image may have.", 2**25)

    def require_features(self, count: int, flags_to_change: str) -> None:
        """Refuse a job in which each image would have more values than --max-features."""
        if count > self.max_features:
            raise SettingsError(
                f"each image would take {count:,} values, more than --max-features "
                f"{self.max_features:,}; change {flags_to_change}, or raise the limit"
            )
