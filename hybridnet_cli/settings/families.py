"""The register of families. They are named here and not imported, so that `--help` stays quick."""

# Each value of --net: the family's module, where a dot stands for features/families/, and class.
FAMILIES = {
    **dict.fromkeys(("hybrid", "pcanet", "tfnet"), ".hybrid.network:HybridNetwork"),
    "patches": ".patches:PatchNetwork",
    "covariance": ".covariance:Covariance",
    "colour": ".colour:Colour",
    "contrast": ".contrast:Contrast",
    "windows": ".windows.weightless:AtomWindows",
    "contrast-windows": ".windows.weightless:ContrastWindows",
    "oddness": ".windows.weightless:WeightlessAnomalyScore",
    "backbone-oddness": ".windows.pretrained:BackboneAnomalyScore",
    "backbone": ".backbone.family:Backbone",
    "backbone-windows": ".windows.pretrained:BackboneWindows",
    **dict.fromkeys(("discriminative", "autoencoder", "pca", "pixels"), ".encoder.family:Encoder"),
}

ENCODERS = tuple(net for net, home in FAMILIES.items() if home.startswith(".encoder."))
# What learn-filters makes by --net. A backbone comes by --pretrained, and oddness by --normal.
FILTER_NETS = tuple(
    net for net in FAMILIES if net not in (*ENCODERS, "oddness") and "backbone" not in net
)
