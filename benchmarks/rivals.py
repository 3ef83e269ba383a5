"""What users would pick instead: a small CNN from nothing, and DINOv2-small under a linear SVM.

Both take float32 images N×C×H×W from 0 to 1. DINOv2 needs `transformers`, and fetches its weights.
"""

from functools import cache
from itertools import pairwise
from math import ceil
from timeit import repeat

import numpy as np
import torch
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from torch import nn
from torch.nn.functional import cross_entropy, interpolate, pad

DINOV2, RESNET = "facebook/dinov2-small", "microsoft/resnet-18"
LEAST_STEPS = 400


def small_cnn(shape: tuple[int, ...], classes: int, pooled: int) -> nn.Module:
    """About 140,000 parameters. Images larger than 32×32 are halved by the first layer."""
    layers: list[nn.Module] = []
    for number, pair in enumerate(pairwise((shape[0], 32, 64, 64, 128))):
        stride = 2 if number == 0 and shape[1] > 32 else 1
        layers.append(nn.Conv2d(*pair, 3, stride, padding=1, bias=False))
        layers += [nn.MaxPool2d(2)] * (number in (0, 2)) + [nn.BatchNorm2d(pair[1]), nn.ReLU()]
    head = [nn.AdaptiveMaxPool2d(pooled), nn.Flatten(), nn.Linear(128 * pooled**2, classes)]
    return nn.Sequential(*layers, *head).to(memory_format=torch.channels_last)


@cache
def bfloat16_is_quicker() -> bool:
    """It is on CPUs that have instructions for it, and both rivals then use it."""
    model, images = small_cnn((3, 32, 32), 10, 2), torch.ones(16, 3, 32, 32)

    def seconds(bfloat16: bool) -> float:
        with torch.autocast("cpu", enabled=bfloat16):
            return min(repeat(lambda: model(images), number=1, repeat=10))

    return seconds(True) < seconds(False)


def cnn(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, mirror: bool, pooled: int, epochs: int
) -> np.ndarray:
    """Predictions, after training on shifted and perhaps mirrored images under one cycle."""
    precision = torch.autocast("cpu", enabled=bfloat16_is_quicker())
    torch.manual_seed(0)
    mean, deviation = train.mean(), train.std()
    seen, unseen = (torch.from_numpy((each - mean) / deviation) for each in (train, test))
    (height, width), targets = train.shape[2:], torch.from_numpy(labels).long()
    margin, batch = height // 14, min(128, max(32, len(train) // 16))
    padded, each = pad(seen, [margin] * 4, "reflect"), ceil(len(train) / batch)
    epochs = max(epochs, ceil(LEAST_STEPS / each))
    model = small_cnn(train.shape[1:], labels.max() + 1, pooled)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=epochs * each)
    for _ in range(epochs):
        for rows in torch.randperm(len(train)).tensor_split(each):
            y, x = torch.randint(2 * margin + 1, (2,))
            images = padded[rows, :, y : y + height, x : x + width]
            if mirror:
                images[::2] = images[::2].flip(3)
            with precision:
                logits = model(images.contiguous(memory_format=torch.channels_last)).float()
            optimizer.zero_grad()
            cross_entropy(logits, targets[rows], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    model.eval()
    with torch.inference_mode(), precision:
        logits = [model(x) + (model(x.flip(3)) if mirror else 0) for x in unseen.split(256)]
    return torch.cat(logits).argmax(dim=1).numpy()


@cache
def pretrained(name: str) -> nn.Module:
    from transformers import AutoModel

    return AutoModel.from_pretrained(name).eval()


@torch.inference_mode()
def embed(images: np.ndarray, name: str = DINOV2) -> np.ndarray:
    """At 224×224: a ResNet's last pooled layer, or the class token beside the mean patch token."""
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    rows = []
    for batch in torch.from_numpy(images).split(4):
        pixels = (interpolate(batch, 224, mode="bicubic").clamp(0, 1) - mean) / deviation
        with torch.autocast("cpu", enabled=bfloat16_is_quicker()):
            last = pretrained(name)(pixels).last_hidden_state.float()
        parts = [last.mean(dim=(2, 3))] if name == RESNET else [last[:, 0], last[:, 1:].mean(dim=1)]
        rows.append(torch.cat(parts, dim=1))
    return normalize(torch.cat(rows).numpy())


def linear_svm(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Predictions, with C chosen by cross-validation on the training rows."""
    folds = StratifiedKFold(min(3, np.bincount(labels).min()))
    search = GridSearchCV(LinearSVC(max_iter=5000, random_state=0), {"C": [100, 10, 1]}, cv=folds)
    return search.fit(train - train.mean(axis=0), labels).predict(test - train.mean(axis=0))
