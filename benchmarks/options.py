"""What each option beyond the papers does to the search's validation loss."""

import numpy as np

from benchmarks.harness import Bench, load, main, table
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.features.augmentation import augmentations_for
from hybridnet_cli.features.blend import Blend
from hybridnet_cli.features.blend_grams import WantedGram, blend_grams
from hybridnet_cli.features.branches import branches_for
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.learn.ridge import leave_one_out
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import ranks_in_class
from hybridnet_cli.runtime.threads import limit_threads
from hybridnet_cli.settings.network import AUGMENTS
from hybridnet_cli.validation.splits import Folds


def extensions(bench: Bench) -> str:
    """Leave-one-out loss and error on training images, with each option beside a plain network."""
    plain = {"KTH-TIPS": "block=64", "ORL": "block=16"}
    columns = {}
    sets = {"ORL": bench.orl, "KTH-TIPS": bench.kth, "MNIST": bench.mnist[0]}
    for name, path in (
        sets | {"Fashion-MNIST": bench.fashion[0], "CIFAR-10": bench.cifar[0]}
    ).items():
        images, labels = load(path)
        rows = ranks_in_class(labels, 100)[0] < min(20, 200 // len(set(labels)))
        side, own = images.shape[2], plain.get(name, "block=8")
        half = f"size={side // 2}:block={int(own.removeprefix('block=')) // 2}"
        variants = {
            "a plain network": ([own], []),
            "`--atoms 256`": ([own, f"{own}:net=patches"], []),
            "`--smooth 3`": ([f"{own}:smooth=3"], []),
            "a second branch of half the size": ([own, half], []),
        } | {f"`--augment {kind}`": ([own], [kind]) for kind in AUGMENTS}
        columns[name] = {
            option: validated(images[rows], labels[rows], *variant)
            for option, variant in variants.items()
        }
    return table(["", *columns], [[n, *(own[n] for own in columns.values())] for n in variants])


def validated(images: np.ndarray, labels: np.ndarray, branch: list[str], augment: list[str]) -> str:
    pixels = Pixels(lambda _: images, Preprocessing(images.shape[2:], images.shape[1]))
    with limit_threads(None):
        blend = Blend.learn(branches_for(images.shape[1:], {"branch": branch}), pixels, Context())
        wanted = WantedGram({each.branch: 1 for each in blend.families}, augmentations_for(augment))
        scores = leave_one_out(blend_grams(blend, [wanted], pixels)[0].astype(float), Folds(labels))
    return f"{scores.loss:.3f}; {100 * (1 - scores.accuracy):.1f}"


if __name__ == "__main__":
    main("results.md", [extensions])
