"""PatchCore (Roth et al., 2022) in plain torch, on ResNet-18 at each image's own size.

`python -m benchmarks.patchcore FOLDER` trains on FOLDER/train/good and scores FOLDER/test.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch.nn.functional import avg_pool2d, interpolate

from benchmarks.harness import keep_freed_memory
from benchmarks.rivals import IMAGENET_DEVIATION, IMAGENET_MEAN, RESNET, pretrained

CORESET_SHARE = 0.01  # the paper's smallest share of patches
PROJECTED_WIDTH = 128  # the paper's too


def patches(path: Path) -> torch.Tensor:
    """Return an image's maps of stages 2 and 3, averaged over 3×3 positions, as N×384."""
    pixels = torch.tensor(np.asarray(Image.open(path).convert("RGB"))) / 255
    pixels = (pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION
    model = pretrained(RESNET)
    maps = model.embedder(pixels.permute(2, 0, 1)[None])
    stages = []
    for stage in model.encoder.stages[:3]:
        maps = stage(maps)
        stages.append(avg_pool2d(maps, 3, 1, 1))
    third = interpolate(stages[2], stages[1].shape[2:], mode="bilinear")
    return torch.cat([stages[1], third], dim=1)[0].flatten(1).T


def coreset(points: torch.Tensor) -> torch.Tensor:
    """Choose points greedily: each is the furthest from those that were chosen before."""
    projected = points @ torch.randn(points.shape[1], PROJECTED_WIDTH)
    squares = projected.square().sum(dim=1)
    gaps = torch.full((len(points),), torch.inf)
    chosen = [0]
    while len(chosen) < CORESET_SHARE * len(points):
        last = chosen[-1]
        gaps = gaps.minimum(squares - 2 * (projected @ projected[last]) + squares[last])
        chosen.append(int(gaps.argmax()))
    return points[chosen]


@torch.inference_mode()
def main(folder: Path) -> None:
    """Print the AUC, and the seconds of training and of judging one image, as JSON."""
    keep_freed_memory()
    torch.manual_seed(0)
    pretrained(RESNET)  # Neither importing nor loading is timed.

    start = time.perf_counter()
    memory = coreset(torch.cat([patches(path) for path in sorted(folder.glob("train/good/*"))]))
    trained = time.perf_counter()
    tests = sorted(folder.glob("test/*/*"))
    scores = [float(torch.cdist(patches(path), memory).min(dim=1)[0].max()) for path in tests]
    judging = (time.perf_counter() - trained) / len(tests)

    auc = roc_auc_score([path.parent.name != "good" for path in tests], scores)
    print(json.dumps({"auc": auc, "training": trained - start, "judging": judging}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
