"""extract: from images and an extractor to a feature store."""

from pathlib import Path
from typing import Unpack

from hybridnet_cli.commands.job import started
from hybridnet_cli.settings.fields import PathLike, Paths
from hybridnet_cli.settings.general import ExtractSettings
from hybridnet_cli.settings.keywords import ExtractKeywords
from hybridnet_cli.store.extraction import extract_to_store
from hybridnet_cli.store.models import load_extractor
from hybridnet_cli.store.outputs import output_path


def extract(
    images: Paths, filters: PathLike, out: PathLike, **settings: Unpack[ExtractKeywords]
) -> Path:
    """Write the features of images to a store. `filters` is any file that has an extractor."""
    with started("extract", settings) as job:
        extractor = load_extractor(Path(filters), job.device)
        dataset, shard = job.reader.as_in_training(extractor.preprocessing).open_shard(images)
        path = output_path(out, images, filters)
        extract_to_store(
            job.outputs, dataset, extractor, path, shard, job.settings(ExtractSettings)
        )
        return path
