"""The hybrid network against the filters and counts of the HybridNet authors' own program."""

import numpy as np
import pytest
import torch

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.sources.stacks import StackSource
from hybridnet_cli.features.accelerated import DeviceExtractor
from hybridnet_cli.features.augmentation import IDENTITY
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.families.base import Branch
from hybridnet_cli.features.families.hybrid.filters import pca_filters, tensor_filters
from hybridnet_cli.features.families.hybrid.network import HybridNetwork, next_layer_moments
from hybridnet_cli.features.families.layers import Layer, layer_arrays
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.settings.network import NetworkSettings
from hybridnet_cli.settings.sources import SourceSettings
from tests.support import planes, shared

KEYS = {"pca": "pca", "tensor": "tf"}


@pytest.fixture(params=["gray", "rgb"])
def golden(request):
    return dict(np.load(shared(f"golden/{request.param}.npz")))


def as_dataset(images):
    """Return images N×C×H×W as a data set, with the preprocessing that leaves them as they are."""
    stack = StackSource("images", images, None, SourceSettings(channels="first"))
    return Dataset.of([stack]), Preprocessing(images.shape[2:], images.shape[1])


def bank(golden, view, layer):
    weights = golden[f"{KEYS[view]}_filters_{layer}"]
    bias = golden[f"{KEYS[view]}_bias_{layer}"]
    return Layer(weights.astype("f4"), (bias / 255).astype("f4"))


def network_of(golden):
    banks = {view: [bank(golden, view, 1), bank(golden, view, 2)] for view in KEYS}
    settings = NetworkSettings(
        num_filters=[len(layer.bias) for layer in banks["pca"]],
        patch=[layer.weights.shape[2:] for layer in banks["pca"]],
        block=golden["block"].ravel().tolist(),
        overlap=1 - golden["stride"].flat[0] / golden["block"].flat[0],
        pyramid=golden["pyramid"].astype(int).tolist(),
    )
    branch = Branch("hybrid", settings, planes(golden["test_images"]).shape[1:])
    return Blend([HybridNetwork(branch, layer_arrays(banks))])


@pytest.mark.parametrize("device", [None, "cpu:0", "cuda"])
def test_counts(golden, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    network = network_of(golden)
    images = planes(golden["test_images"])
    counts = np.empty((len(images), network.layout.size), network.layout.dtype)
    extractor = DeviceExtractor(network, None, device) if device else network
    extractor.transform(Pixels(*as_dataset(images)), counts, [IDENTITY])
    wanted = np.stack([golden["pca_counts"], golden["tf_counts"]], 1).reshape(counts.shape)
    assert np.abs(counts.astype(int) - wanted).sum() <= 0.001 * wanted.sum()


@pytest.mark.parametrize("layer", [1, 2])
def test_filters(golden, layer):
    earlier = [[bank(golden, view, 1)] for view in KEYS] if layer == 2 else [[], []]
    pca = bank(golden, "pca", layer)
    tensor = bank(golden, "tensor", layer)
    moments = next_layer_moments(planes(golden["train_images"]), earlier, pca.weights.shape[2:])

    def cosines(learned, wanted):
        return np.einsum("achw,bchw->ab", wanted.weights, learned.weights)

    assert abs(cosines(pca_filters(moments, len(pca.bias)), pca).diagonal()).min() > 0.9999

    # Each of the authors' tensor filters is one of the candidates, up to its sign.
    candidates = tensor_filters(moments, max(9, len(tensor.bias)))
    matches = cosines(candidates, tensor)
    best = abs(matches).argmax(axis=1)
    assert len(set(best)) == len(best)
    assert abs(matches).max(axis=1).min() > 0.9999
    signs = np.sign(matches[np.arange(len(best)), best])
    np.testing.assert_allclose(candidates.bias[best] * signs, tensor.bias, atol=1e-4)
