"""A lack of memory gives a message, and no traceback."""

from unittest.mock import MagicMock

import pytest
import torch

from tests.support import hybridnet


def classify_with(side_effect, made, monkeypatch):
    failing = MagicMock(side_effect=side_effect)
    monkeypatch.setattr("hybridnet_cli.features.extractor.Extractor.transform", failing)
    return hybridnet("classify", made.test, "--model", made.model, status=1).stderr


def test_a_full_gpu_gives_a_message(made, monkeypatch):
    said = classify_with(torch.OutOfMemoryError("CUDA out of memory"), made, monkeypatch)
    assert "the device is out of memory" in said
    assert "--device cpu" in said


def test_a_tensor_that_is_too_large_for_the_cpu_gives_a_message(made, monkeypatch):
    said = classify_with(lambda *_: torch.empty(2**60, dtype=torch.uint8), made, monkeypatch)
    assert "error: out of memory" in said


def test_another_runtime_error_is_not_called_a_lack_of_memory(made, monkeypatch):
    with pytest.raises(RuntimeError, match="a bug"):
        classify_with(RuntimeError("a bug"), made, monkeypatch)
