"""Keeping Python's garbage collector from stalling the calls in flight."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def sparing_old_objects() -> Iterator[None]:
    """A full collection walks all of LangChain, for as long as a call takes; this leaves it out.

    Where the host, or another run, has frozen objects already, thawing them is left to it.
    """
    if gc.get_freeze_count():
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
