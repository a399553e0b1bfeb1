"""Who may read and change what."""

import re
import sqlite3
import sys
from contextlib import closing

import httpx
import pytest

from burnish.dashboard import guard
from burnish.store import default_home


def routes(served, *, changing):
    """Each route's methods and an address of it, found from the app."""
    return [
        (method, re.sub(r"\{.*?\}", "cases", route.path))
        for route in served.server.config.app.routes
        for method in route.methods
        if (method not in ("GET", "HEAD")) == changing
    ]


def everything():
    files = (each for each in default_home().rglob("*") if each.is_file())
    kept = {each for each in files if each.parent.name != "locks" and "sqlite" not in each.name}
    with closing(sqlite3.connect(default_home() / "store.sqlite")) as connection:
        return kept, [*connection.iterdump()]


@pytest.fixture
def source(workbench):
    return workbench.client.post("/data/sample").headers["Location"].partition("=")[2]


def test_no_route_changes_anything_for_a_stranger(workbench, lab, source):
    lab.create()
    token, own = f"burnish-{workbench.port}=a-token", workbench.url
    other = f"other.test:{workbench.port}"
    strangers = [
        ({"Origin": own}, 403),
        ({"Origin": own, "Cookie": f"burnish-{workbench.port}=another"}, 403),
        ({"Origin": own, "Cookie": "burnish-1=a-token"}, 403),
        ({"Cookie": token}, 403),
        ({"Cookie": token, "Origin": "null"}, 403),
        ({"Cookie": token, "Origin": "http://other.test"}, 403),
        ({"Cookie": token, "Origin": "http://127.0.0.1:1"}, 403),
        ({"Cookie": token, "Origin": f"http://{other}", "Host": other}, 400),
    ]
    form = {"source": source, "id": "1", "model": "openai:target", "calls": "600", "as": "kept"}
    before, changing = everything(), routes(workbench, changing=True)
    assert len(changing) >= 11
    with httpx.Client(base_url=own, trust_env=False) as client:
        for method, path in changing:
            for headers, status in strangers:
                answer = client.request(method, f"{path}?token=a-token", data=form, headers=headers)
                assert answer.status_code == status, (path, headers)
    assert everything() == before
    assert workbench.client.post("/runs/cases/delete", data=form).status_code == 303
    assert everything() != before


def test_no_page_changes_spends_or_imports_anything(workbench, lab, source):
    app = lab.app()
    lab.json("create", "cases.csv", "--app", app, "--max-calls", 80)
    module = app.partition(":")[0]
    lab.write(f"{module}.py", "open('imported', 'w').close()")
    del sys.modules[module]
    before, query = everything(), {"source": source, "app": app, "program": "app"}
    for method, path in routes(workbench, changing=False):
        assert workbench.client.request(method, path, params=query).status_code < 500, path
        foreign = workbench.client.get(path, params=query, headers={"Host": "other.test"})
        assert foreign.text == "Invalid host header"
    assert everything() == before and lab.server.requests == []
    assert not (lab.folder / "imported").exists()
    assert app not in workbench.client.get("/new", params=query).text


def test_without_the_token_runs_are_read_and_the_way_in_is_told(workbench, lab, source):
    lab.create()
    with httpx.Client(base_url=workbench.url, trust_env=False) as client:
        for path in ("/", "/runs/cases"):
            answer = client.get(path)
            assert answer.status_code == 200 and '<form method="post"' not in answer.text
        for path in ("/data", f"/preview?source={source}", f"/new?source={source}", "/?token=é"):
            answer = client.get(path)
            assert answer.status_code == 403 and "printed in its terminal" in answer.text
            assert "tickets" not in answer.text and not client.cookies
        entry = client.get(f"{workbench.url}//other.test/?token=a-token&a=1")
    assert entry.headers["Location"] == f"{workbench.url}//other.test/?a=1"
    assert {"HttpOnly", "SameSite=strict"} < {*entry.headers["Set-Cookie"].split("; ")}


def test_read_only_has_no_route_that_changes_or_reads_uploads(dashboard, lab):
    lab.create()
    assert routes(dashboard, changing=True) == []
    assert dashboard.client.get("/data").status_code == 404
    assert 'id="controls"' not in dashboard.client.get("/runs/cases").text


def test_an_upload_is_limited_whether_or_not_it_says_its_length(workbench, monkeypatch):
    monkeypatch.setattr(guard, "MOST_MEGABYTES", 1)
    client, file = workbench.client, {"file": ("big.csv", b"a,b\n" * 300_000)}
    whole = client.build_request("POST", "/data/upload", files=file)
    kind = {"Content-Type": whole.headers["Content-Type"]}
    chunked = client.build_request("POST", whole.url, content=iter([whole.read()]), headers=kind)
    assert "Content-Length" not in chunked.headers
    for request in (whole, chunked):
        answer = client.send(request)
        assert answer.status_code == 413 and "Upload fewer rows" in answer.text
    assert not default_home().exists()


def test_names_and_sources_are_not_paths(workbench, tmp_path):
    client, rows = workbench.client, b"text,label\nsecret,b\n"
    for name in ("../../up.csv", "..\\..\\up.csv", str(tmp_path / "up.csv"), "..", "語" * 300):
        answer = client.post("/data/upload", files={"file": (name, rows)}, follow_redirects=True)
        assert "secret" in answer.text
    kept = [each for each in tmp_path.rglob("*") if each.is_file() and each.read_bytes() == rows]
    assert [each.parent.parent for each in kept] == [default_home() / "uploads"] * 3
    (tmp_path / "own.csv").write_bytes(rows)
    for source in (tmp_path / "own.csv", "upload:../..", "upload:*", "langsmith:set"):
        for answer in (
            client.get("/preview", params={"source": str(source)}),
            client.post("/data/delete", data={"source": str(source)}),
        ):
            assert answer.status_code == 400 and "no such upload" in answer.text
    client.post("/data/delete", data={"source": f"upload:{kept[0].parent.name}"})
    assert [each.exists() for each in kept] == [False, True, True]
