"""Listening on an address, deciding who may ask, and stopping cleanly. It serves any app."""

import ipaddress
import secrets
import signal
import socket
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from hybridnet_cli.errors import HybridNetError, SettingsError

SECONDS_TO_FINISH = 10  # Once the server is told to stop, requests in progress get this long.


def require_token_if_public(host: str, token: str | None) -> None:
    """Refuse to be reachable from other machines by anyone who asks."""
    if not token and not _is_loopback(host):
        raise SettingsError(
            f"--host {host} lets other machines in, so it needs a secret; set HYBRIDNET_TOKEN, or "
            "give --token"
        )


def listen(host: str, port: int) -> socket.socket:
    """Open the socket on which a server will take its requests."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise HybridNetError(
            f"cannot listen on {host}, port {port}: {error.strerror}; try another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Small answers must not wait.
    return listener


def run_server(
    listener: socket.socket,
    routes: Sequence[Route],
    token: str | None,
    announce: Callable[[str], object],
) -> None:
    """Answer requests until SIGINT or SIGTERM. `announce` is called with the server's URL first."""
    app = Starlette(
        routes=routes,
        middleware=[Middleware(_AccessControl, token=token)],
        exception_handlers={HTTPException: _error_as_json},
    )
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_level="error",
        timeout_graceful_shutdown=SECONDS_TO_FINISH,
    )
    server = uvicorn.Server(config)
    # uvicorn passes a signal on once it has stopped. Here that is the normal end, and no failure.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, server.handle_exit)

    host, port = listener.getsockname()[:2]
    announce(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    server.run([listener])


def _error_as_json(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


class _AccessControl:
    """Turns away requests that lack the token, or, if there is none, are not from this machine."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = self._refusal(scope) or self._app
        await respond(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if self._token:
            sent = headers.get("authorization", "").encode("latin-1")
            if secrets.compare_digest(sent, f"Bearer {self._token}".encode()):
                return None
            error = "send the server's token, in the header `Authorization: Bearer TOKEN`"
            return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})

        # Any web page can make a browser on this machine send requests. These headers show that.
        urls = [f"//{host}" for host in headers.getlist("host")] + headers.getlist("origin")
        if all(map(_names_loopback, urls)):
            return None
        return JSONResponse({"error": "without --token, only localhost may be named"}, 403)


def _names_loopback(url: str) -> bool:
    try:
        return _is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
