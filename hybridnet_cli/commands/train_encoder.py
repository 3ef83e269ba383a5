"""train-encoder: from images to an extractor of codes."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from hybridnet_cli.commands.job import Job, started
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.learn.encoders import EncoderInputs, learn_encoder
from hybridnet_cli.pipeline.training_data import open_encoder_inputs
from hybridnet_cli.settings.encoder import EncoderSettings, IdealSettings
from hybridnet_cli.settings.fields import PathLike, Paths
from hybridnet_cli.settings.keywords import TrainEncoderKeywords
from hybridnet_cli.settings.sources import UnlabelledSettings
from hybridnet_cli.store.models import extractor_header, save_extractor
from hybridnet_cli.store.outputs import output_path
from hybridnet_cli.store.unfinished import checkpoints_for
from hybridnet_cli.tasks.classes import require_trainable_classes


def train_encoder(images: Paths, out: PathLike, **settings: Unpack[TrainEncoderKeywords]) -> Path:
    """Train the Discriminative Encoder, or one of its baselines, and write it."""
    with started("train-encoder", settings) as job:
        dataset = job.reader.open(images, "train").hashed()
        plan = Plan.of_network(dataset, job.features)
        inputs = encoder_inputs(job, dataset)
        header = extractor_header(dataset, plan, job.seed, inputs)
        path = output_path(out, images)
        if job.outputs.must_write(path, header):
            with checkpoints_for(path, header) as checkpoints:
                context = replace(job.context, checkpoints=checkpoints)
                save_extractor(learn_encoder(dataset, plan, inputs, context), path, header)
        return path


def encoder_inputs(job: Job, train: Dataset, test: Dataset | None = None) -> EncoderInputs:
    """Open the further images that the job's encoder learns from."""
    ideals: tuple[str, ...] = ()
    if job.settings(EncoderSettings).net == "discriminative":
        require_trainable_classes(train)
        ideals = job.settings(IdealSettings).ideal
    unlabelled = job.settings(UnlabelledSettings).unlabelled
    reader = replace(job.reader, scale=None)
    return open_encoder_inputs(reader, unlabelled, ideals, train, test)
