"""Listening on an address, deciding who may ask, and stopping cleanly. It serves any app."""

import gc
import ipaddress
import secrets
import signal
import socket
from collections.abc import Callable, Sequence
from typing import TypeAlias
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from hybridnet_cli.errors import HybridNetError, SettingsError

LOOPBACK = "127.0.0.1"
SECONDS_TO_FINISH = 10  # Once the server is told to stop, requests in progress get this long.
# Other commands collect garbage rarely, to save time. A server must free it as it goes.
OBJECTS_BETWEEN_COLLECTIONS = 700

# A function that returns the answer to a request that it refuses, and None for any other.
Guard: TypeAlias = Callable[[HTTPConnection], Response | None]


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
        flags = "--port" if host == LOOPBACK else "--port or --host"
        raise HybridNetError(
            f"cannot listen on {host}, port {port}: {error.strerror}; try another {flags}"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Small answers must not wait.
    return listener


def run_server(
    listener: socket.socket,
    routes: Sequence[Route],
    guard: Guard,
    announce: Callable[[str], object],
) -> None:
    """Answer requests until SIGINT or SIGTERM. `announce` is called with the server's URL first."""
    app = Starlette(
        routes=routes,
        middleware=[Middleware(_AccessControl, guard=guard)],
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
    old_handlers = {
        number: signal.signal(number, server.handle_exit)
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)

    host, port = listener.getsockname()[:2]
    announce(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    server.run([listener])
    for number, handler in old_handlers.items():
        signal.signal(number, handler)


def _error_as_json(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


class _AccessControl:
    """Turns away the requests that a guard refuses."""

    def __init__(self, app: ASGIApp, guard: Guard) -> None:
        self._app = app
        self._guard = guard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = self._guard(HTTPConnection(scope)) or self._app
        await respond(scope, receive, send)


def api_guard(token: str | None) -> Guard:
    """Refuse requests that lack the token, or, if there is none, are not from this machine."""

    def refusal(request: HTTPConnection) -> Response | None:
        headers = request.headers
        if token:
            sent = headers.get("authorization", "").encode("latin-1")
            if secrets.compare_digest(sent, f"Bearer {token}".encode()):
                return None
            error = "send the server's token, in the header `Authorization: Bearer TOKEN`"
            return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})

        # Any web page can make a browser on this machine send requests. These headers show that.
        urls = [f"//{host}" for host in headers.getlist("host")] + headers.getlist("origin")
        if all(map(_names_loopback, urls)):
            return None
        return JSONResponse({"error": "without --token, only localhost may be named"}, 403)

    return refusal


def page_guard(token: str) -> Guard:
    """Refuse requests whose address lacks the token, and those that another site's page sends."""

    def refusal(request: HTTPConnection) -> Response | None:
        host = request.headers.get("host", "")
        is_own_page = all(
            origin == f"http://{host}" for origin in request.headers.getlist("origin")
        )
        has_token = secrets.compare_digest(
            request.query_params.get("token", "").encode(), token.encode()
        )
        if _names_loopback(f"//{host}") and is_own_page and has_token:
            return None
        return PlainTextResponse("Open the whole address that `hybridnet label` printed.", 403)

    return refusal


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
