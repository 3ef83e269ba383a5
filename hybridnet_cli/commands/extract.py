"""extract: images and an extractor to a feature store."""

from pathlib import Path
from typing import Unpack

from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.pipeline.extraction import write_features
from hybridnet_cli.pipeline.job import started
from hybridnet_cli.pipeline.outputs import output_path
from hybridnet_cli.settings.keywords import ExtractKeywords, PathLike, Paths
from hybridnet_cli.store import files


def extract(
    images: Paths, filters: PathLike, out: PathLike, **settings: Unpack[ExtractKeywords]
) -> Path:
    """Write the features of images to a store. `filters` is any file that carries an extractor."""
    with started("extract", settings) as job:
        with files.open_with_extractor(Path(filters)) as file:
            extractor = files.read_parameters(file, "extractor")
        reading = job.reading_as(Preprocessing.restore(extractor.settings))
        dataset, shard = reading.open_shard(images)
        return write_features(job, dataset, extractor, output_path(out, images, filters), shard)
