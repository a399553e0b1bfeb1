"""One page of a long list."""

import math
from collections.abc import Sequence
from typing import Generic, TypeVar

from starlette.requests import Request

from burnish.errors import InputError
from burnish.report.formats import address

T = TypeVar("T")
PAGE_SIZE = 50


def number_in(request: Request, name: str) -> int | None:
    text = request.query_params.get(name)
    try:
        return int(text) if text else None
    except ValueError:
        raise InputError(f"The {name} in this address must be a number, not {text!r}.") from None


class Paging(Generic[T]):
    """The page that a request asks for, or the nearest one, since a live list may shrink."""

    def __init__(self, request: Request, everything: Sequence[T]) -> None:
        self._request, self.total = request, len(everything)
        self.pages = max(1, math.ceil(self.total / PAGE_SIZE))
        self.number = min(max(number_in(request, "page") or 1, 1), self.pages)
        self.skipped = (self.number - 1) * PAGE_SIZE
        self.shown = everything[self.skipped : self.skipped + PAGE_SIZE]

    def link(self, **changes: object) -> str:
        """The same address with some parameters changed, on its first page unless one is given."""
        query = {**self._request.query_params, "page": None, **changes}
        return address(self._request.scope["path"], query)
