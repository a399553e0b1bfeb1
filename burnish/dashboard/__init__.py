"""The dashboard: a store's runs in the browser, served on loopback."""

import errno
import socket
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from burnish.dashboard import (
    comparisons,
    controls,
    corrections,
    data,
    deployments,
    experiments,
    runs,
    themes,
)
from burnish.dashboard.guard import READING, TOO_LARGE, Guard
from burnish.dashboard.responses import explained
from burnish.errors import BurnishError, InputError

LOOPBACK = "127.0.0.1"


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        busy = error.errno == errno.EADDRINUSE
        why = "is in use, perhaps by another `burnish ui`" if busy else f"is refused ({error})"
        raise InputError(
            f"Port {port} {why}. Choose another with --port; --port 0 takes any free one."
        ) from None


def server_for(home: Path, token: str | None = None) -> uvicorn.Server:
    """Run it on a socket from `listen`. With no token it only reads."""
    routes = [
        *runs.ROUTES,
        *deployments.ROUTES,
        *comparisons.ROUTES,
        *corrections.ROUTES,
    ]
    if token is None:
        routes = [each for each in routes if each.methods and each.methods <= READING]
    else:
        routes += [*data.ROUTES, *experiments.ROUTES, *controls.ROUTES, *themes.ROUTES]
    routes.append(Route("/{rest:path}", _nothing))
    # Checking the Host header stops a web page from reading runs by pointing its name at loopback.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"])
    checks = [hosts] if token is None else [hosts, Middleware(Guard)]
    handlers = dict.fromkeys((BurnishError, HTTPException), _problem)
    app = Starlette(routes=routes, middleware=checks, exception_handlers=handlers)
    app.state.submissions = experiments.Submissions()
    app.state.last_read = None, None
    app.state.home, app.state.token = home, token
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none"))


def _nothing(request: Request) -> Response:
    return explained(request, "There is no such page.", 404)


def _problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = TOO_LARGE if error.status_code == 413 else error.detail
        return explained(request, message, error.status_code)
    return explained(request, str(error), 400 if isinstance(error, InputError) else 500)
