"""The routes of the labelling app. The page's own files are in `static`."""

import asyncio
import os
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from http import HTTPStatus
from importlib.resources import files
from string import Template
from threading import Lock, Thread
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.naming import as_text
from hybridnet_cli.data.pictures import as_picture, brightness_range, read_shrunk
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.labelling import edits
from hybridnet_cli.labelling.session import Session, in_background
from hybridnet_cli.labelling.status import Status, progress_of
from hybridnet_cli.runtime.progress import log
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.text import quoted

SCRIPTS = "elements connection pictures sidebar dialogs app render controls".split()
PICTURE_AREAS = {"small": 400 * 400, "large": 4000 * 4000}
BRIGHTNESS_IMAGES = 16  # This many images set the scale of brightness that all pictures share.
MARGIN = 0.1  # Other images may be darker or brighter than those. More lowers the contrast.
MAX_PAGE_SIZE = 200


class Outcome(NamedTuple):
    """What a finished job tells the user."""

    weakness: str  # why the model should not be relied on, if it should not
    paragraphs: list[str]
    places: dict[str, str]  # the paths of what it made, each under a title
    command: str  # that uses the result
    report: bytes


class LabellingApp:
    """Answers the labelling page."""

    def __init__(self, session: Session, jobs: Mapping[str, Callable[[], Outcome]]) -> None:
        """`jobs` are what the page's buttons start, by name. One runs at a time."""
        self._session = session
        self._project = session.project
        self._jobs = jobs
        self._job_lock = Lock()
        self._job_thread: Thread | None = None
        self._job_status: dict[str, Any] | None = None
        self._report = b""
        self._status = Status(session)

    @property
    def routes(self) -> list[Route]:
        """The paths that it answers."""
        return [
            Route("/", self.page),
            Route("/picture", self.picture),
            Route("/report", self.report),
            Route("/sync", self.sync, methods=["POST"]),
        ]

    def page(self, _: Request) -> Response:
        """Send the page with its style and scripts. It may run no other script."""
        nonce = secrets.token_urlsafe()
        script = "\n".join(_static(f"{name}.js") for name in SCRIPTS)
        template = Template(_static("app.html"))
        html = template.substitute(nonce=nonce, style=_static("app.css"), script=script)
        policy = (
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; "
            "img-src 'self' data:; connect-src 'self'; frame-ancestors 'none'; base-uri 'none'"
        )
        headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
        return HTMLResponse(html, headers=headers)

    def report(self, _: Request) -> Response:
        """Send the report of the model that was saved last."""
        if not self._report:
            raise HTTPException(HTTPStatus.NOT_FOUND, "no model has been saved yet")
        return HTMLResponse(self._report, headers={"Cache-Control": "no-store"})

    # Pictures.

    def picture(self, request: Request) -> Response:
        """Send a picture of one of the listed images. No file is ever sent as it is."""
        listing = self._project.current.listing
        path = request.query_params.get("path", "")
        area = PICTURE_AREAS.get(request.query_params.get("size", "small"))
        if path not in listing.index_of or not area:
            raise HTTPException(HTTPStatus.NOT_FOUND, "there is no such picture")
        try:
            image = read_shrunk(listing.images, listing.index_of[path], area)
        except UnreadableImage as error:
            self._project.unreadable[path] = error.reason
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, error.reason) from None
        except HybridNetError as error:  # The file has just changed.
            raise HTTPException(HTTPStatus.CONFLICT, str(error)) from None

        # An image far outside the shared scale, such as an 8-bit one among 12-bit, gets its own.
        black, white = self._brightness_range
        if image.mean() > white:
            white = image.max()
        picture = as_picture(image, black, white)
        # The page puts the file's stamp in the address, so a changed file gets another one.
        headers = {"Cache-Control": "private, max-age=86400"}
        return Response(picture.content, headers=headers, media_type=picture.media_type)

    @cached_property
    def _brightness_range(self) -> tuple[float, float]:
        images = self._project.current.listing.images
        thumbnails = []
        for index in sample(len(images), BRIGHTNESS_IMAGES, 0):
            with suppress(HybridNetError):
                thumbnails.append(read_shrunk(images, index))
        black, white = brightness_range(thumbnails)
        if black >= 0 and 0.5 < white <= 1:  # Ordinary images are shown as they are.
            return 0, 1
        margin = MARGIN * (white - black)
        return black - margin, white + margin

    # Changes, and the state that follows them.

    async def sync(self, request: Request) -> Response:
        """Apply the page's changes in order, and answer with all that it shows."""
        try:
            message = await request.json()
            return JSONResponse(await asyncio.to_thread(self._answer, message))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            log.debug("a malformed request", exc_info=True)
            raise HTTPException(HTTPStatus.BAD_REQUEST, f"malformed request: {error!r}") from None

    def _answer(self, message: dict[str, Any]) -> dict[str, Any]:
        results = []
        for change in message.get("changes", ()):
            try:
                results.append(self._apply(change))
            except HybridNetError as error:
                results.append({"error": as_text(str(error))})

        # A result may arrive at any moment. The older one must not be shown as the final one.
        progress = progress_of(self._session)
        if not self._status.is_current():
            self._status = Status(self._session)
        status = self._status
        answer = {
            "results": results,
            "folder": as_text(os.path.basename(os.path.abspath(self._project.folder))),
            "table": as_text(self._project.table.path.name),
            "job": self._job_status,
            "cards": status.cards(message.get("paths", [])),
        }
        if "list" in message:
            answer["list"] = _page_of_list(status, **message["list"])
        return answer | progress | status.summary

    def _apply(self, change: dict[str, Any]) -> dict[str, Any]:
        """Make one change. Return what the page should know of it."""
        project = self._project
        checksum_of = project.current.listing.checksum
        match change:
            case {"do": "label", "labels": dict(labels)}:
                edit = partial(edits.give_labels, new_labels=labels, checksum_of=checksum_of)
                project.change(f"labelling {_count(labels)}", edit, labels)
            case {"do": "accept", "labels": dict(labels)}:
                edit = partial(edits.accept_guesses, guesses=labels, checksum_of=checksum_of)
                project.change(f"accepting the guesses for {_count(labels)}", edit, labels)
            case {"do": "skip", "paths": list(paths)}:
                project.change(f"skipping {_count(paths)}", partial(edits.skip, paths=paths), paths)
            case {"do": "add", "name": str(name)}:
                project.change(f"adding {quoted(name)}", partial(edits.add_class, typed_name=name))
            case {"do": "rename", "name": str(name), "to": str(new_name)}:
                edit = partial(edits.rename_class, old_name=name, typed_name=new_name)
                project.change(f"changing {quoted(name)} to {quoted(new_name)}", edit)
            case {"do": "remove", "name": str(name)}:
                edit = partial(edits.remove_class, old_name=name)
                project.change(f"removing {quoted(name)}", edit)
            case {"do": "remove all"}:
                project.change("removing all the classes", edits.remove_all_classes)
            case {"do": "undo"}:
                step = project.undo()
                return {"undone": step.description, "paths": step.paths}
            case {"do": str(name)} if name in self._jobs:
                self._start_job(name)
            case _:
                raise ValueError("unknown kind of change")
        return {}

    # Saving and sorting.

    def _start_job(self, name: str) -> None:
        with self._job_lock:
            if self._job_status and self._job_status["is_running"]:
                raise HybridNetError("Wait until the model has been saved.")
            self._job_status = {"name": name, "is_running": True}
            self._job_thread = in_background(self._run_job, name)

    def _run_job(self, name: str) -> None:
        try:
            outcome = self._jobs[name]()
            self._report = outcome.report
            result: dict[str, Any] = {
                "weakness": outcome.weakness,
                "paragraphs": list(map(as_text, outcome.paragraphs)),
                "places": {title: as_text(path) for title, path in outcome.places.items()},
                "command": as_text(outcome.command),
            }
        except (HybridNetError, OSError) as error:
            result = {"error": as_text(str(error))}
        except Exception as error:
            log.exception(f"the job {name!r} failed")
            result = {"error": repr(error)}
        self._job_status = {"name": name, "is_running": False} | result

    def wait_for_job(self) -> None:
        """Return once no job is running."""
        if self._job_thread and self._job_thread.is_alive():
            log.warning("finishing the model or the sorting; press Ctrl+C again to give it up")
            self._job_thread.join()


def _page_of_list(status: Status, kind: str, name: str, start: int, size: int) -> dict[str, Any]:
    """Return a part of a list. If the list has shrunk past the start, it is the last part."""
    paths = status.matching(kind, name)
    size = min(size, MAX_PAGE_SIZE)
    if start >= len(paths):
        start = max(0, len(paths) - size)
    return {"total": len(paths), "start": start, "cards": status.cards(paths[start : start + size])}


def _count(images: Any) -> str:
    return "1 image" if len(images) == 1 else f"{len(images):,} images"


def _static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")
