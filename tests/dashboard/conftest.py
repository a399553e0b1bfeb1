import threading
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from burnish.dashboard import listen, server_for
from burnish.store import default_home
from tests.support.browser import browser, watched  # noqa: F401

expect.set_options(timeout=120_000)


@contextmanager
def serving(token):
    with listen(0) as listener:
        server, port = server_for(default_home(), token), listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()

        def stop():
            server.should_exit = True
            thread.join()

        url = f"http://127.0.0.1:{port}"
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            yield SimpleNamespace(url=url, port=port, client=client, stop=stop, server=server)
        stop()


@pytest.fixture
def dashboard():
    """As with --read-only."""
    with serving(None) as served:
        yield served


@pytest.fixture
def workbench():
    """A browser that opens `entry` may make changes, and so may `client`."""
    with serving("a-token") as served:
        served.entry = f"{served.url}/?token=a-token"
        served.client.get(served.entry)
        served.client.headers["Origin"] = served.url
        yield served
