"""serve: from a model to answers over HTTP."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import Unpack

import numpy as np

from hybridnet_cli.commands.classify import load_for_table
from hybridnet_cli.commands.job import started
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.objects.pixels import WholeImage
from hybridnet_cli.learn.model import Model
from hybridnet_cli.learn.objects.detector import Detector
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.settings.fields import PathLike
from hybridnet_cli.settings.keywords import ServeKeywords
from hybridnet_cli.settings.results import ColumnSettings, PredictSettings
from hybridnet_cli.settings.server import ServerSettings
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.web.predicting import PredictionService
from hybridnet_cli.web.server import api_guard, listen, require_token_if_public, run_server


def serve(
    model_path: PathLike, announce: Callable[[str], object], **settings: Unpack[ServeKeywords]
) -> None:
    """Answer requests until the process is stopped. `announce` gets the URL once it is ready."""
    with started("serve", settings) as job:
        server = job.settings(ServerSettings)
        options = job.settings(PredictSettings)
        columns = job.settings(ColumnSettings)
        require_token_if_public(server.host, server.token)
        model = load_for_table(job, model_path)
        model.require_support(options)
        plane = model.extractor.preprocessing.plane

        def predict(name: str, content: bytes) -> Predictions:
            image = Dataset.from_bytes(name, content, server.max_pixels)
            image = replace(image, scale=job.reader.scale, plane=plane)
            if isinstance(model, Detector):
                model.require_scale(image, options)
                return model.find_or_decline(WholeImage.read(image, 0), options)
            [predictions] = model.predict_batches(image, options)
            return predictions

        with listen(server.host, server.port) as listener:
            _warm_up(model)
            service = PredictionService(
                model, predict, columns, options.threshold, server.max_bytes
            )
            log.info("POST an image to /predict, or GET /health. Press Ctrl+C to stop.")
            run_server(listener, service.routes, api_guard(server.token), announce)


def _warm_up(model: Model) -> None:
    """Classify a made-up image, so that the first request need not wait for code to be loaded."""
    channels, height, width = model.extractor.preprocessing.shape
    width = max(width, ceil(model.extractor.min_side))
    noise = np.random.default_rng(0).random((height, width, channels), np.float32)
    image = Dataset.from_arrays([noise])
    model.predict(image, PredictSettings(reject=False))
    if isinstance(model, Detector):
        model.find(WholeImage.read(image, 0))
