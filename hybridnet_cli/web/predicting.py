"""The routes of `serve`: POST /predict labels an image, and GET /health says how things stand."""

import asyncio
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from hybridnet_cli import __version__
from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.codecs.decoding import decoder_for
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.learn.drift import DriftMonitor
from hybridnet_cli.learn.model import Model
from hybridnet_cli.runtime.threads import limit_threads, thread_count
from hybridnet_cli.settings.results import ColumnSettings
from hybridnet_cli.tasks.base import Predictions
from hybridnet_cli.tasks.objects import counts_in
from hybridnet_cli.tasks.tables import prediction_records

MAX_WAITING = 16  # So many requests may wait, beside those that are being answered.
SECONDS_FOR_BODY = 30  # A slower client would keep others out.
DEFAULT_ID = "image"
HOW_TO_SEND = "send an image file's bytes as the body, as curl's --data-binary @FILE does"


class PredictionService:
    """Answers for one model, and keeps count."""

    def __init__(
        self,
        model: Model,
        predict: Callable[[str, bytes], Predictions],
        columns: ColumnSettings,
        threshold: float | None,
        max_bytes: int,
    ) -> None:
        """`predict` takes the name and content of an image file, and applies any `threshold`."""
        self._model = model
        self._predict = predict
        self._columns = columns
        self._threshold = (threshold or 1) if model.task.normal else threshold
        self._max_bytes = max_bytes

        self._threads = thread_count()
        self._workers = asyncio.Semaphore(self._threads)
        self._in_progress = 0

        self._labels = Counter[str]()
        self._reasons = Counter[str]()
        self._image_count = 0
        self._error_count = 0
        self._drift = DriftMonitor()

    @property
    def routes(self) -> list[Route]:
        """The paths that it answers."""
        return [
            Route("/", JSONResponse({"usage": f"GET /health, or POST /predict: {HOW_TO_SEND}"})),
            Route("/predict", self.predict, methods=["POST"]),
            Route("/health", self.health),
        ]

    async def health(self, _: Request) -> Response:
        """Name the model, and say what it has answered so far."""
        counts = {
            "images": self._image_count,
            "labels": self._labels,
            "reasons": self._reasons,
            "errors": self._error_count,
        }
        return JSONResponse(
            {
                "fingerprint": self._model.fingerprint,
                "version": __version__,
                "threshold": self._threshold,
                "counts": counts,
                "drift": self._drift.is_drifting,
            }
        )

    async def predict(self, request: Request) -> Response:
        """Label the image in the request's body."""
        try:
            predictions = await self._predict_if_room(request)
        except HTTPException:
            self._error_count += 1
            raise

        self._image_count += 1
        if predictions.boxes is not None:
            return JSONResponse(self._objects_record(request, predictions))
        self._drift.add(predictions)
        [record] = prediction_records(predictions, self._columns)
        if record["reason"]:
            self._reasons[record["reason"]] += 1
        elif "label" in record:  # Predicted numbers are not counted: nearly all differ.
            self._labels[record["label"]] += 1
        return JSONResponse(record)

    def _objects_record(self, request: Request, predictions: Predictions) -> dict[str, Any]:
        name = request.query_params.get("id", DEFAULT_ID)
        if predictions.reasons:
            self._reasons.update(predictions.reasons)
            return {"id": name, "objects": [], "counts": {}, "reason": predictions.reasons[0]}

        self._labels.update(predictions.labels)
        objects = prediction_records(predictions, self._columns)
        for record in objects:
            del record["id"], record["reason"]
        counts = {share.label: share.count for share in counts_in(name, predictions)}
        return {"id": name, "objects": objects, "counts": counts, "reason": ""}

    async def _predict_if_room(self, request: Request) -> Predictions:
        unknown_keys = request.query_params.keys() - {"id"}
        if unknown_keys:
            key = min(unknown_keys)
            message = f"the address takes only `id`, and not {key!r}; give any options to serve"
            raise HTTPException(HTTPStatus.BAD_REQUEST, message)
        if self._in_progress >= self._threads + MAX_WAITING:
            message = "the server is busy; send the image again in a moment"
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message, {"Retry-After": "1"})

        self._in_progress += 1
        try:
            content = await self._read_body(request)
            name = request.query_params.get("id", DEFAULT_ID)
            # An image that comes alone may use all the threads.
            threads = max(1, self._threads // self._in_progress)
            async with self._workers:
                with limit_threads(threads):
                    return await asyncio.to_thread(self._predict, name, content)
        except UnreadableImage as error:
            message = f"{error.name}: {error.reason}"
            if not decoder_for(content):
                message += f"; {HOW_TO_SEND}"
            raise HTTPException(HTTPStatus.BAD_REQUEST, message) from None
        except HybridNetError as error:
            raise HTTPException(HTTPStatus.BAD_REQUEST, str(error)) from None
        finally:
            self._in_progress -= 1

    async def _read_body(self, request: Request) -> bytes:
        if request.headers.get("content-type", "").startswith("multipart/"):
            message = f"this is a form; {HOW_TO_SEND}"
            raise HTTPException(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
        self._require_size(int(request.headers.get("content-length", 0)))

        body = bytearray()
        try:
            async with asyncio.timeout(SECONDS_FOR_BODY):
                async for chunk in request.stream():
                    body += chunk
                    self._require_size(len(body))
        except (TimeoutError, ClientDisconnect):
            message = f"the body did not arrive whole within {SECONDS_FOR_BODY} seconds"
            raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, message) from None
        if not body:
            raise HTTPException(HTTPStatus.BAD_REQUEST, f"the body is empty; {HOW_TO_SEND}")
        return bytes(body)

    def _require_size(self, byte_count: int) -> None:
        if byte_count > self._max_bytes:
            message = f"the body is larger than {self._max_bytes:,} bytes, which is --max-bytes"
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
