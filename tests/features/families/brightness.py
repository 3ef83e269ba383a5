"""A family as a newcomer would add it. docs/architecture.md shows this file."""

from dataclasses import dataclass

from hybridnet_cli.features.families.base import Family
from hybridnet_cli.features.views import View
from hybridnet_cli.settings.fields import Settings, integer, setting


@dataclass(frozen=True)
class BrightnessSettings(Settings):
    bands: int = setting(integer(1), "Horizontal bands to average over.", 4)


class Brightness(Family):
    settings_class = BrightnessSettings

    @classmethod
    def views_of(cls, branch):
        return [View("bands", cells=branch.settings.bands, width=branch.shape[0])]

    @classmethod
    def learn(cls, branch, examples, context):
        return cls(branch, {"bands/mean": examples.images.mean(axis=(0, 2, 3))})

    def pool(self, images, out, spans):
        out[:, spans[0]] = self.torch_views(images, self.arrays)[0]

    def torch_views(self, images, constants):  # Here the same code serves NumPy too.
        count, channels, height, _ = images.shape
        bands = self.branch.settings.bands
        whole_bands = images[:, :, : height - height % bands]
        means = whole_bands.reshape(count, channels, bands, -1).mean(3)
        centred = means.swapaxes(1, 2) - constants["bands/mean"]
        return [centred.reshape(count, -1)]
