"""What users would pick instead: a small CNN from nothing, and DINOv2-small under a linear SVM.

Both take float32 images N×C×H×W from 0 to 1. DINOv2 needs `transformers`, and fetches its weights.
"""

from functools import cache
from itertools import pairwise
from math import ceil
from timeit import repeat
from typing import Any

import numpy as np
import torch
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from torch import nn
from torch.nn.functional import cross_entropy, interpolate, pad

DINOV2 = "facebook/dinov2-small"
RESNET = "microsoft/resnet-18"
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])
IMAGENET_DEVIATION = torch.tensor([0.229, 0.224, 0.225])
MIN_STEPS = 400  # A small set gets more epochs, until it has had this many steps.


def small_cnn(shape: tuple[int, ...], classes: int, pooled: int) -> nn.Module:
    """Build a network of about 140,000 parameters. Its first layer halves images over 32×32."""
    layers: list[nn.Module] = []
    for index, (inputs, outputs) in enumerate(pairwise((shape[0], 32, 64, 64, 128))):
        stride = 2 if index == 0 and shape[1] > 32 else 1
        layers.append(nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False))
        if index in (0, 2):
            layers.append(nn.MaxPool2d(2))
        layers += [nn.BatchNorm2d(outputs), nn.ReLU()]
    head = [nn.AdaptiveMaxPool2d(pooled), nn.Flatten(), nn.Linear(128 * pooled**2, classes)]
    model: Any = nn.Sequential(*layers, *head)
    return model.to(memory_format=torch.channels_last)


@cache
def bfloat16_is_quicker() -> bool:
    """Tell whether this CPU is quicker in bfloat16, which both rivals then use."""
    model = small_cnn((3, 32, 32), 10, 2)
    images = torch.ones(16, 3, 32, 32)

    def seconds(bfloat16: bool) -> float:
        with torch.autocast("cpu", enabled=bfloat16):
            return min(repeat(lambda: model(images), number=1, repeat=10))

    return seconds(True) < seconds(False)


def cnn(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, mirror: bool, pooled: int, epochs: int
) -> np.ndarray:
    """Train in one cycle on shifted and perhaps mirrored images, and predict the test images."""
    precision = torch.autocast("cpu", enabled=bfloat16_is_quicker())
    torch.manual_seed(0)
    mean = train.mean()
    deviation = train.std()
    seen = torch.from_numpy((train - mean) / deviation)
    unseen = torch.from_numpy((test - mean) / deviation)
    targets = torch.from_numpy(labels).long()
    height, width = train.shape[2:]
    margin = height // 14
    padded = pad(seen, [margin] * 4, "reflect")

    batch_size = min(128, max(32, len(train) // 16))
    batch_count = ceil(len(train) / batch_size)
    epochs = max(epochs, ceil(MIN_STEPS / batch_count))
    model = small_cnn(train.shape[1:], labels.max() + 1, pooled)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 5e-3, total_steps=epochs * batch_count
    )

    for _ in range(epochs):
        for batch in torch.randperm(len(train)).tensor_split(batch_count):
            y, x = torch.randint(2 * margin + 1, (2,))
            images = padded[batch, :, y : y + height, x : x + width]
            if mirror:
                images[::2] = images[::2].flip(3)
            with precision:
                logits = model(images.contiguous(memory_format=torch.channels_last)).float()
            optimizer.zero_grad()
            cross_entropy(logits, targets[batch], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()

    model.eval()
    with torch.inference_mode(), precision:
        logits = [model(x) + (model(x.flip(3)) if mirror else 0) for x in unseen.split(256)]
    return torch.cat(logits).argmax(dim=1).numpy()


@cache
def pretrained(name: str) -> Any:
    """Load a network from the Hugging Face hub."""
    from transformers import AutoModel

    return AutoModel.from_pretrained(name).eval()


@torch.inference_mode()
def embed(images: np.ndarray, name: str = DINOV2) -> np.ndarray:
    """Embed images at 224×224.

    A ResNet gives its last layer, pooled. A transformer gives its class token and mean patch token.
    """
    mean = IMAGENET_MEAN[:, None, None]
    deviation = IMAGENET_DEVIATION[:, None, None]
    embeddings = []
    for batch in torch.from_numpy(images).split(4):
        pixels = (interpolate(batch, 224, mode="bicubic").clamp(0, 1) - mean) / deviation
        with torch.autocast("cpu", enabled=bfloat16_is_quicker()):
            last = pretrained(name)(pixels).last_hidden_state.float()
        parts = [last.mean(dim=(2, 3))] if name == RESNET else [last[:, 0], last[:, 1:].mean(dim=1)]
        embeddings.append(torch.cat(parts, dim=1))
    return normalize(torch.cat(embeddings).numpy())


def linear_svm(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Predict the test images, with a C that cross-validation on the training images chooses."""
    folds = StratifiedKFold(min(3, np.bincount(labels).min()))
    search = GridSearchCV(LinearSVC(max_iter=5000, random_state=0), {"C": [100, 10, 1]}, cv=folds)
    mean = train.mean(axis=0)
    return search.fit(train - mean, labels).predict(test - mean)
