"""Who may change something through the dashboard: a browser that has shown the token."""

import secrets

from starlette.requests import Request


def is_workbench(request: Request) -> bool:
    """Whether this dashboard makes changes at all."""
    return request.app.state.token is not None


def may_change(request: Request) -> bool:
    """Whether this browser has the token, and so is shown the controls."""
    return is_token(request, request.cookies.get(cookie_name(request), ""))


def is_token(request: Request, text: str) -> bool:
    token = request.app.state.token
    return token is not None and secrets.compare_digest(text.encode(), token.encode())


def cookie_name(request: Request) -> str:
    """A browser keeps one set of cookies for all of a host's ports."""
    return f"burnish-{request.url.port}"


def is_same_origin(request: Request) -> bool:
    """SameSite alone would let in a page from another port of this machine."""
    return request.headers.get("Origin") == f"{request.url.scheme}://{request.url.netloc}"
