"""The training loop takes the steps of plain AdamW, and refuses networks that cannot fit."""

import numpy as np
import pytest
import torch

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.runtime import memory
from hybridnet_cli.runtime.devices import using_torch
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.runtime.training.micro_batches import set_gradients, training_threads
from tests.support import stripes, write_npz


def test_steps_in_micro_batches_are_those_of_plain_adamw():
    inputs = torch.randn(300, 1100, generator=torch.Generator().manual_seed(0))
    layer = torch.nn.Linear(1100, 500, bias=False)
    optimizer = torch.optim.AdamW(layer.parameters(), lr=1e-3, weight_decay=0.1, fused=True)
    random = np.random.default_rng(0)
    micro_batch_sizes = []

    def loss_of(indices):
        micro_batch_sizes.append(len(indices))
        return layer(inputs[indices]).square().sum(1).mean()

    expected_weights = layer.weight.detach().clone().requires_grad_()
    first_moment = 0
    second_moment = 0
    with using_torch(), limit_threads(2), training_threads() as threaded_map:
        for step in 1, 2, 3:
            loss = set_gradients([layer.weight], loss_of, np.arange(300), random, threaded_map)
            optimizer.step()

            expected_loss = (inputs @ expected_weights.T).square().sum(1).mean()
            assert loss == pytest.approx(expected_loss.item(), rel=1e-5)
            [gradient] = torch.autograd.grad(expected_loss, expected_weights)
            first_moment = 0.9 * first_moment + 0.1 * gradient
            second_moment = 0.999 * second_moment + 0.001 * gradient**2
            deviation = (second_moment / (1 - 0.999**step)).sqrt()
            update = first_moment / (1 - 0.9**step) / (deviation + 1e-8)
            expected_weights = expected_weights * (1 - 1e-3 * 0.1) - 1e-3 * update

    assert micro_batch_sizes == [150] * 6
    assert (layer.weight - expected_weights).abs().mean() < 1e-7


@pytest.mark.parametrize(
    ("train", "settings", "flag"),
    [
        (api.train_mlp, dict(hidden=10**15), "--hidden"),
        (api.train_mlp, dict(hidden="300000,300000"), "--hidden"),
        (api.train_attn, dict(dim=10**15), "--dim"),
        (api.train_attn, dict(dim=10**15, fusion="paper"), "--dim"),
        (api.train_encoder, dict(layers=[10**15, 8]), "--layers"),
    ],
)
def test_layers_that_no_memory_holds_are_refused(made, monkeypatch, train, settings, flag):
    monkeypatch.setattr(memory, "usable_memory", lambda: 2**35)
    source = write_npz("x.npz", *stripes()) if train is api.train_encoder else made.store
    with pytest.raises(HybridNetError, match=f"GiB; lower {flag}"):
        train(source, "out.h5", **settings)
