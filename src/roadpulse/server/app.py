"""`roadpulse serve`: put the HTTP app together, start its background work, and turn errors into answers."""

import gc
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, ProcessCollector, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from roadpulse.core import errors
from roadpulse.core.settings import Settings
from roadpulse.server import models
from roadpulse.server.device_routes import add_device_routes
from roadpulse.server.guard import KEY_KINDS, Guard, is_loopback
from roadpulse.server.models import reply
from roadpulse.server.road_routes import add_road_routes
from roadpulse.server.watcher import VersionWatcher
from roadpulse.streaming.drain_process import draining
from roadpulse.streaming.receiving import start_receiving

SHORTEST_KEY = 16  # characters
WAITING_CONNECTIONS = 2048
# An error takes the HTTP status and the code of the first class that fits, so subclasses come first.
STATUSES: dict[type[Exception], tuple[int, str]] = {
    errors.NoRoadError: (404, "no_road"),
    errors.UnknownSeriesError: (404, "no_series"),
    errors.GoneError: (410, "gone"),
    errors.TooLargeError: (413, "too_large"),
    errors.SettingsError: (422, "invalid"),
    errors.NotReadyError: (503, "not_ready"),
    errors.RoadpulseError: (503, "store_unavailable"),
    OSError: (503, "store_unavailable"),
}


def serve(host: str, port: int, settings: Settings, tell: Callable[[str], None]) -> None:
    """Answer HTTP requests until the process is told to stop. `tell` takes the lines for the operator.

    Example:
        serve("127.0.0.1", 8000, Settings(store="out"), print)
    """
    if not is_loopback(host) and not settings.api_key:
        raise errors.SettingsError(f"Others can reach {host}, so set ROADPULSE_API_KEY to a key that they must give.")
    with application(settings, tell) as app:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family, backlog=WAITING_CONNECTIONS)
        except (OSError, OverflowError) as problem:
            raise errors.SetupError(f"Cannot listen on {host}, port {port}: {problem}.") from None
        gc.freeze()  # a full collection of all that is loaded would stall every request
        url_host = f"[{host}]" if family == socket.AF_INET6 else host
        tell(f"Answering at http://{url_host}:{port}, with the API's docs under /docs.")
        config = uvicorn.Config(app, access_log=False, log_level="warning", lifespan="off", server_header=False)
        uvicorn.Server(config).run([listener])


@contextmanager
def application(settings: Settings, tell: Callable[[str], None]) -> Iterator[ASGIApp]:
    """Give the ASGI app. While the block lasts, watch for new versions and, with a write key, drain the inbox.

    Example:
        with application(Settings(store="out"), print) as app:
            uvicorn.run(app)
    """
    _check_keys(settings)
    watcher = VersionWatcher(settings, tell)
    stopped = threading.Event()
    with ExitStack() as held:
        held.enter_context(closing(watcher.store))
        if settings.write_key:
            start_receiving(watcher.store, settings)  # bad options fail now, not at a request
            held.enter_context(draining(settings, tell))
        else:
            watcher.store.require_manifest(pin=False)
        watcher.poll()
        thread = threading.Thread(target=watcher.poll_until, args=(stopped,), daemon=True)
        thread.start()
        held.callback(thread.join)
        held.callback(stopped.set)
        yield _build(watcher)


def _check_keys(settings: Settings) -> None:
    for name in KEY_KINDS:
        key = getattr(settings, f"{name}_key")
        if not key:
            continue
        is_plain = key.isascii() and key.isprintable() and key == key.strip()
        if len(key) < SHORTEST_KEY or not is_plain:
            raise errors.SettingsError(
                f"ROADPULSE_{name.upper()}_KEY must be {SHORTEST_KEY} or more plain letters, digits or signs."
            )
    if settings.api_key and settings.api_key in (settings.write_key, settings.device_key):
        raise errors.SettingsError("Writing and devices need a key of their own, not that of ROADPULSE_API_KEY.")


def _build(watcher: VersionWatcher) -> ASGIApp:
    about = "Observed road speeds. Give a key as `Authorization: Bearer KEY` or `X-API-Key: KEY`."
    app = FastAPI(
        title="roadpulse", version=version("roadpulse"), description=about, responses=models.PROBLEMS, redoc_url=None
    )
    add_road_routes(app, watcher)
    add_device_routes(app, watcher)
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    served = Gauge("roadpulse_version", "The version that is served", registry=registry)
    served.set_function(lambda: watcher.served.snapshot.number if watcher.served else 0)
    refused = Gauge("roadpulse_refused_versions", "Newer versions that are broken", registry=registry)
    refused.set_function(lambda: len(watcher.refused))

    @app.get("/health")
    async def health() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/ready", response_model=models.Versioned)
    async def ready() -> Response:
        """A version is being served."""
        return reply({}, watcher.current().snapshot.number)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    for kind in (*STATUSES, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer_error)
    document = app.openapi()
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}, {}]
    return Guard(app, watcher.settings, registry)


async def _answer_error(request: Request, problem: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    if isinstance(problem, RequestValidationError):
        first = problem.errors()[0]
        status, error = (413, "too_large") if first["type"] == "too_long" else (422, "invalid")
        detail = f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    elif isinstance(problem, HTTPException):
        status, error = problem.status_code, "bad_request"
        detail = f"{problem.detail}."
        headers = problem.headers
    else:
        status, error = next(outcome for kind, outcome in STATUSES.items() if isinstance(problem, kind))
        detail = problem.strerror if isinstance(problem, OSError) and problem.strerror else str(problem)
    detail = detail.encode(errors="replace").decode()  # it may quote input that UTF-8 cannot encode
    answer = reply({"error": error, "detail": detail}, request.scope.get("version"), status)
    answer.headers.update(headers or {})
    return answer
