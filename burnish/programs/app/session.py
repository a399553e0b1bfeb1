"""One rollout of an app: its prompts are in force, and its calls are counted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel

from burnish.core import Prompt
from burnish.programs.app.binding import Binder
from burnish.programs.app.calling import Calling
from burnish.programs.app.explicit import Handed
from burnish.programs.app.requests import Request
from burnish.programs.app.scopes import Scope, place_of
from burnish.programs.app.stand_in import StandIn


class Sighting(NamedTuple):
    """A request as the app made it. `raw` says that it came from a thread without a context."""

    model: BaseChatModel
    request: Request
    handed: Sequence[Handed]
    raw: bool


class Session(Scope):
    def __init__(
        self,
        binder: Binder,
        given: Any,
        calling: Calling,
        fields: Sequence[Handed],
        seen: Callable[[Sighting], None] | None,
    ) -> None:
        super().__init__(binder, given)
        self.calling, self._handed, self._seen = calling, list(fields), seen

    def read(self, prompt: Prompt, values: Mapping[str, Any], with_demos: bool) -> Prompt:
        prompt = super().read(prompt, values, with_demos)
        self._handed.append(Handed.read(prompt, values, with_demos))
        return prompt

    def stand_in(
        self, model: BaseChatModel, requests: Sequence[Request], *, sync: bool, raw: bool = False
    ) -> Any:
        self.calling.admit(len(requests), sync=sync)
        noted = []
        for request in requests:
            carried = {h.prompt.name: h for h in self._handed if any(map(h.within, request.slots))}
            if self._seen:
                self._seen(Sighting(model, request, list(carried.values()), raw))
            for handed in reversed(carried.values()):
                request = handed.noted_on(request)
            noted.append(request)
        return StandIn(model, noted, self.calling)

    def in_raw_thread(self) -> Scope:
        return _RawThread(self, place_of())


class _RawThread(Scope):
    """Calls from here are counted but not bound, since `apply` could not bind them either."""

    def __init__(self, session: Session, place: str) -> None:
        self._session, self._place = session, place

    def bind(self, request: Request) -> Request:
        return replace(request, place=self._place)

    def stand_in(self, model: BaseChatModel, requests: Sequence[Request], *, sync: bool) -> Any:
        if self._session.calling.over:
            return model  # A thread that outlives the rollout is the app's own.
        return self._session.stand_in(model, requests, sync=sync, raw=True)

    def read(self, prompt: Prompt, values: Mapping[str, Any], with_demos: bool) -> Prompt:
        return prompt

    def in_raw_thread(self) -> Scope:
        return self
