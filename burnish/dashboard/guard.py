"""The check that every request passes before it reaches a route."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps

from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from burnish.dashboard.access import cookie_name, is_same_origin, is_token, may_change
from burnish.dashboard.responses import explained, page, see

READING = {"GET", "HEAD"}
MOST_MEGABYTES = 50
TOO_LARGE = (
    f"That is more than the {MOST_MEGABYTES} MB that the dashboard takes. Upload fewer rows, or "
    "add the file in a terminal with `burnish datasets add NAME FILE`."
)


@dataclass(frozen=True)
class Guard:
    """Refuses any method but GET and HEAD without the token, or from another origin."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, most = Request(scope), MOST_MEGABYTES * 10**6
        answer = _entry(request) if request.method in READING else _refusal(request, most)
        await (answer or RequestBodyLimitMiddleware(self.app, most))(scope, receive, send)


def private(route: Callable[[Request], Response]) -> Callable[[Request], Response]:
    """A page that is read only with the token."""

    @wraps(route)
    def guarded(request: Request) -> Response:
        return route(request) if may_change(request) else locked(request)

    return guarded


def locked(request: Request) -> Response:
    return page(request, "locked.html", 403, stale="token" in request.query_params)


def _entry(request: Request) -> Response | None:
    """Move the token from the address to a cookie."""
    if (token := request.query_params.get("token")) is None:
        return None
    response = see(str(request.url.remove_query_params("token")))
    if is_token(request, token):
        response.set_cookie(cookie_name(request), token, httponly=True, samesite="strict")
    return response if is_token(request, token) or may_change(request) else locked(request)


def _refusal(request: Request, most: int) -> Response | None:
    if not may_change(request):
        return locked(request)
    if not is_same_origin(request):
        message = "This request did not come from the dashboard's own pages, so nothing changed."
        return explained(request, message, 403)
    if int(request.headers.get("Content-Length", 0)) > most:
        return explained(request, TOO_LARGE, 413)
    return None
