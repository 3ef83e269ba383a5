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
from benchmarks.rivals import RESNET, pretrained

CORESET, PROJECTED = 0.01, 128  # the paper's smallest share of patches, and its projection


def patches(path: Path) -> torch.Tensor:
    """Stages 2 and 3, averaged over 3×3 places: N×384."""
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    pixels = torch.tensor(np.asarray(Image.open(path).convert("RGB"))) / 255
    model, stages = pretrained(RESNET), []
    maps = model.embedder(((pixels - mean) / deviation).permute(2, 0, 1)[None])
    for stage in model.encoder.stages[:3]:
        stages.append(avg_pool2d(maps := stage(maps), 3, 1, 1))
    third = interpolate(stages[2], stages[1].shape[2:], mode="bilinear")
    return torch.cat([stages[1], third], dim=1)[0].flatten(1).T


def coreset(points: torch.Tensor) -> torch.Tensor:
    """Greedily, the point that is furthest from those chosen."""
    small = points @ torch.randn(points.shape[1], PROJECTED)
    squares, gaps, chosen = small.square().sum(dim=1), torch.full((len(points),), torch.inf), [0]
    while len(chosen) < CORESET * len(points):
        gaps = gaps.minimum(squares - 2 * (small @ small[chosen[-1]]) + squares[chosen[-1]])
        chosen.append(int(gaps.argmax()))
    return points[chosen]


@torch.inference_mode()
def main(folder: Path) -> None:
    keep_freed_memory()
    torch.manual_seed(0)
    pretrained(RESNET)  # Neither importing nor loading is timed.
    start = time.perf_counter()
    memory = coreset(torch.cat([patches(path) for path in sorted(folder.glob("train/good/*"))]))
    trained, tests = time.perf_counter(), sorted(folder.glob("test/*/*"))
    scores = [float(torch.cdist(patches(path), memory).min(dim=1)[0].max()) for path in tests]
    judging = (time.perf_counter() - trained) / len(tests)
    auc = roc_auc_score([path.parent.name != "good" for path in tests], scores)
    print(json.dumps({"auc": auc, "training": trained - start, "judging": judging}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
