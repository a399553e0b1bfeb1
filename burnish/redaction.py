"""Keeping keys out of everything that is stored, logged, shown or traced.

A key is a secret that this process is known to use, and too long to be anything else. `hide_keys`
takes out only those, so it is safe on data. `redact` also takes out whatever may be a secret, so it
is for errors and notes, which are neither measured nor shipped.
"""

import json
import logging
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from urllib.parse import quote, unquote

HIDDEN = "[hidden]"
_SHORTEST_SECRET = 8
_SHORTEST_PIECE = 10  # Of a key that an excerpt has cut.

# These judge a name's last words, in snake case.
_CERTAIN_NAME = re.compile(
    r"(^|_)((api|access|secret|private|subscription|virtual|auth)_?keys?(_id)?"
    r"|(api|access|auth|bearer|session|security|refresh|ad)_?tokens?|client_secret|authorization)$"
)
_LIKELY_NAME = re.compile(r"(^|_)(secrets?|passw(or)?d|credentials?|auth|cookies?|headers)$")
_POSSIBLE_NAME = re.compile(r"(^|_)(key|token|sig|signature)$")
_ORDINARY_NAME = re.compile(r"(^|_)(cache|idempotency|public|stop|[be]os|pad|end)_(key|token)$")
_URL_PASSWORD = re.compile(r"://[^:/@]*:([^@/]+)@|[?&]password=([^&]+)")

_SHAPES = re.compile(
    r"\b(sk-(?=[\w-]{16}|[\w-]{0,16}\*)[\w*-]+|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,})"
    r"|\b(?:Bearer|Basic(?= [\w+/]{0,40}[\d=])) ([\w.~+/=-]{8,})"
    r"|://([^/\s]+)@"
    r"|(?i:key|token|secret|password|authorization|signature|sig)[\\\"']{0,4} ?[:=] ?[\\\"']{0,4}"
    r"(?=[\w.~+/%-]{0,40}\d)([\w.~+/%=-]{12,})"
)


@lru_cache(maxsize=4096)
def _snake(name: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def names_a_secret(name: str, value: object = None) -> bool:
    """Where the name leaves doubt, as `key` and `x_token` do, the value decides."""
    name = _snake(name)
    if _CERTAIN_NAME.search(name) or _LIKELY_NAME.search(name):
        return True
    possible = _POSSIBLE_NAME.search(name) and not _ORDINARY_NAME.search(name)
    return bool(possible) and isinstance(value, str) and looks_random(value)


def looks_random(value: str) -> bool:
    """Whether it is too long to be a word, or a placeholder such as `lm-studio`."""
    shortest = 16 if any(map(str.isdigit, value)) else 20
    return len(value) >= shortest and " " not in value


def _spellings(secrets: Iterable[str]) -> list[str]:
    """Each as it is, in a URL, and in JSON that may itself be in JSON. The longest come first."""
    forms = set(secrets)
    urls = {quote(form, safe, errors="replace") for form in forms for safe in ("", "/")}
    for _ in range(2):
        escaped = {json.dumps(form)[1:-1] for form in forms}
        forms |= escaped | {form.replace("/", "\\/") for form in escaped}
    return sorted(forms | urls, key=len, reverse=True)


class _Secrets:
    """What models have been seen to hold, and what the environment holds, in every spelling."""

    def __init__(self) -> None:
        self.keys: list[str] = []
        self.suspects: list[str] = []
        self._held: dict[str, bool] = {}  # Whether each is a key.
        self._spelled: dict[str, bool] = {}
        self._variables = -1
        self._lock = threading.RLock()

    def add(self, secret: str, is_key: bool) -> None:
        if secret not in self._held or is_key > self._held[secret]:
            with self._lock:
                self._held[secret] = is_key
                self.refresh()

    def refresh(self) -> None:
        with self._lock:
            variables, found = len(os.environ), dict(self._held)
            for secret, is_key in _in_the_environment():
                found[secret] = is_key or found.get(secret, False)
            if found != self._spelled:
                self.keys = _spellings(secret for secret in found if found[secret])
                self.suspects = _spellings(secret for secret in found if not found[secret])
            self._spelled, self._variables = found, variables

    def current(self) -> "_Secrets":
        """Reading the environment is too slow to do for each reply, but counting it is not."""
        if self._variables != len(os.environ):
            self.refresh()
        return self

    def unlock(self) -> None:
        self._lock = threading.RLock()


def _in_the_environment() -> Iterator[tuple[str, bool]]:
    for name in os.environ:
        words = _snake(name)
        certain = bool(_CERTAIN_NAME.search(words))
        if certain or _LIKELY_NAME.search(words) or _POSSIBLE_NAME.search(words):
            value = os.environ.get(name, "").strip()
            if len(value) >= _SHORTEST_SECRET and not (
                value[0] == "/" and os.access(value, os.F_OK)
            ):
                yield value, certain and looks_random(value)
    for match in _URL_PASSWORD.finditer(os.environ.get("BURNISH_REGISTRY", "").strip()):
        written = match[1] or match[2]
        if looks_random(password := unquote(written)):  # A short one may be `postgres`.
            yield from ((written, True), (password, True))


_secrets = _Secrets()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_secrets.unlock)  # The thread that held it is not copied.


def remember(secret: str, *, certain: bool = True) -> None:
    """Note a secret. One that is not `certain`, or is short, is hidden only by `redact`."""
    if len(secret := secret.strip()) >= _SHORTEST_SECRET:
        _secrets.add(secret, certain and looks_random(secret))


def read_environment() -> None:
    """Take up a variable whose value has changed. One that is new is noticed anyway."""
    _secrets.refresh()


def hide_keys(text: str) -> str:
    """The text, or the JSON, without the keys in use. Text that has none is left as it is."""
    for key in _secrets.current().keys:
        if key in text:
            text = text.replace(key, HIDDEN)
    return text


def redact(text: str, harmless: Callable[[str], bool] | None = None) -> str:
    """The text without anything that may be a secret, unless `harmless` vouches for it."""
    if harmless is None:
        read_environment()
    text, parts, done = hide_keys(text), [], 0
    for start, end in sorted(_suspicious(text)):
        if end > done and not (harmless and harmless(text[start:end])):
            parts += [text[done:start], HIDDEN] if start >= done else []
            done = end
    return "".join([*parts, text[done:]]) if parts else text


def _suspicious(text: str) -> Iterator[tuple[int, int]]:
    for match in _SHAPES.finditer(text):
        yield match.span(match.lastindex or 0)
    for secret in _secrets.suspects:
        yield from ((start, start + len(secret)) for start in _places(secret, text))
    for key in _secrets.keys:
        for start in _places(key[:_SHORTEST_PIECE], text):
            yield start, start + _shared(key, text[start : start + len(key)])
        for start in _places(key[-_SHORTEST_PIECE:], text):
            end = start + _SHORTEST_PIECE
            before = text[max(0, end - len(key)) : end]
            yield end - _shared(key[::-1], before[::-1]), end


def _shared(one: str, other: str) -> int:
    """How many characters they begin with alike."""
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _places(part: str, text: str) -> Iterator[int]:
    start = -1
    while (start := text.find(part, start + 1)) >= 0:
        yield start


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), ()
    if record.exc_info:
        record.exc_text = redact(logging.Formatter().formatException(record.exc_info))
        record.exc_info = None
    return True


# A logger's filter does not see its children's records, so each of burnish's is named.
for _name in ("burnish", "burnish.chat"):
    logging.getLogger(_name).addFilter(_redact_record)
