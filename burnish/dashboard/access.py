"""Who may change something through the dashboard."""

from starlette.requests import Request


def is_workbench(request: Request) -> bool:
    """Whether this dashboard makes changes at all."""
    return request.app.state.token is not None


def may_change(request: Request) -> bool:
    """Whether this browser is shown the controls."""
    return is_workbench(request)
