"""Builds the explorer's web application, serves it, and keeps it up to date with the chain."""

import logging
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from itertools import islice
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from assay.chain.indexer import NotFoundError
from assay.explorer.api import api_routes
from assay.explorer.funding import funding_routes
from assay.explorer.pages import page_routes, render
from assay.explorer.views import Views
from assay.market.loss_curve import losses_of
from assay.market.network_view import NetworkView
from assay.util.errors import InputError
from assay_protocol.errors import ChainError

POLL_S = 1.0

_FOLLOWED_JOBS, _FOLLOW_S = 8, 5.0
_MAX_CONNECTIONS, _SHUTDOWN_S = 256, 5
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

log = logging.getLogger(__name__)


def application(views: Views, names: tuple[str, ...] | None = _LOCAL_NAMES) -> FastAPI:
    """If host `names` are given, it refuses requests for any other host."""
    # FastAPI's own documentation pages load their scripts from another host.
    app = FastAPI(title="Assay explorer", version="1", docs_url=None, redoc_url=None)
    app.include_router(api_routes(views))
    app.include_router(page_routes(views))
    app.include_router(funding_routes(views))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))

    @app.middleware("http")
    async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        # A web page could otherwise point a name of its own at this port, and read the replies.
        is_ours = names is None or _host_in(request.headers.get("host", "")) in names
        response = await call_next(request) if is_ours else PlainTextResponse("Use this machine's own address", 421)
        response.headers.update(_HEADERS)
        return response

    def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, RequestValidationError):
            status, detail = 422, f"{error.errors()[0]['loc'][-1]}: {error.errors()[0]['msg']}"
        elif isinstance(error, HTTPException):
            status, detail = error.status_code, error.detail
        else:
            status, detail = 404 if isinstance(error, NotFoundError) else 422, str(error).partition(". See `")[0]
        if request.url.path.startswith("/api/"):
            return JSONResponse({"detail": detail}, status)
        return render(views, "error", status, detail=detail)

    for kind in (RequestValidationError, HTTPException, InputError):
        app.add_exception_handler(kind, refuse)
    return app


@contextmanager
def listening(views: Views, host: str, port: int) -> Iterator[str]:
    """Serves from another thread. Yields its URL."""
    try:
        address = ip_address(host)
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        listener = socket.create_server((host, port), family=family)
    except ValueError:
        raise InputError(f"--host: {host[:60]!r} is not a numeric address. Write it as 127.0.0.1") from None
    except OSError as error:
        raise InputError(f"port {port}: {error.strerror}. Give another --port or --host") from error
    app = application(views, (*_LOCAL_NAMES, str(address)) if address.is_loopback else None)
    server = uvicorn.Server(
        uvicorn.Config(
            app, log_config=None, ws="none", limit_concurrency=_MAX_CONNECTIONS, timeout_graceful_shutdown=_SHUTDOWN_S
        )
    )
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        thread.start()
        try:
            yield f"http://{host if address.version == 4 else f'[{host}]'}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(2 * _SHUTDOWN_S)


def serve(network_view: NetworkView, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serves until the process is stopped. While the chain cannot be read, the pages say so."""
    network_view.sync()
    views, follow_at = Views(network_view), 0.0
    with listening(views, host, port) as url:
        announce(url)
        while True:
            if time.monotonic() >= follow_at:
                follow(network_view, views)
                follow_at = time.monotonic() + _FOLLOW_S
            time.sleep(POLL_S)
            try:
                network_view.sync()
                views.fault = None
            except ChainError as error:
                # The error may hold the endpoint's address, and so a provider's key.
                if views.fault is None:
                    log.warning("the chain cannot be read: %s", error)
                views.fault = "The chain cannot be read just now, so this may be out of date"


def follow(network_view: NetworkView, views: Views) -> None:
    """Fetches the latest jobs' losses before anyone asks, as nodes delete a loss once its task has settled."""
    jobs = network_view.indexer.state.jobs
    latest = list(islice(reversed(jobs.values()), _FOLLOWED_JOBS))
    network_view.connect([*(jobs[each] for each in views.viewed if each in jobs), *latest])
    for job in latest:
        if manifest := network_view.cache.manifest(job):
            losses_of(network_view.cache, job, manifest)


def _host_in(header: str) -> str:
    return header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0].lower()
