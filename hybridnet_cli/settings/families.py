"""This is the register of families. They are named and not imported, so `--help` stays quick."""

# For each value of --net, the family's module and class. A leading dot means features/families/.
FAMILIES = {
    "hybrid": ".hybrid.network:HybridNetwork",
    "pcanet": ".hybrid.network:HybridNetwork",
    "tfnet": ".hybrid.network:HybridNetwork",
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
    "discriminative": ".encoder.family:Encoder",
    "autoencoder": ".encoder.family:Encoder",
    "pca": ".encoder.family:Encoder",
    "pixels": ".encoder.family:Encoder",
}

ENCODERS = tuple(net for net, location in FAMILIES.items() if location.startswith(".encoder."))

# The values of --net that learn-filters takes. A backbone is asked for with --pretrained instead,
# and anomaly scores with --normal.
FILTER_NETS = tuple(
    net for net in FAMILIES if net not in ENCODERS and net != "oddness" and "backbone" not in net
)
