"""train-encoder: images to an extractor of codes."""

from pathlib import Path
from typing import Unpack

from hybridnet_cli.pipeline.extractors import encoder_output, write_extractor
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.settings.keywords import EncoderKeywords, PathLike, Paths


def train_encoder(images: Paths, out: PathLike, **settings: Unpack[EncoderKeywords]) -> Path:
    """Train the Discriminative Encoder, or one of its baselines, and write it."""
    with started("train-encoder", settings) as job:
        output = encoder_output(job, job.open(images, "train"))
        write_extractor(job, path := output_path(out, images), *output)
        return path
