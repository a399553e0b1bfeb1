"""A stand-in for LangSmith on loopback, which records what the real client sends.

It also receives OTLP over HTTP, and decodes it with OpenTelemetry's own protocol buffers.
"""

import asyncio
import email
import json
import uuid
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

KEY = "lsv2_pt_0123456789abcdef"
_TENANT = str(uuid.UUID(int=1))
_WHEN = "2026-01-01T00:00:00Z"


class Recorder:
    """Runs, examples and feedback are lists, so that a duplicate shows as one.

    `before` and `after` may answer a request in the server's place, or hold it up.
    """

    def __init__(self, host):
        self.requests, self.runs, self.examples, self.feedback = [], [], [], []
        self.datasets, self.projects, self.repos, self.commits = {}, {}, {}, defaultdict(list)
        self.spans = []
        self.before = self.after = None
        self._loop = host.loop
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def stop(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()

    def add_dataset(self, name, rows):
        """A row is inputs, outputs, and then the names of any splits."""
        dataset = self._add_dataset({"name": name})
        for inputs, outputs, *splits in rows:
            own = {"id": str(uuid.uuid4()), "dataset_id": dataset["id"], "created_at": _WHEN}
            own["metadata"] = {"dataset_split": splits or ["base"]}
            self.examples.append(own | {"inputs": inputs, "outputs": outputs})

    @property
    def roots(self):
        return [run for run in self.runs if not run.get("parent_run_id")]

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, request):
        body = await _body(request)
        self.requests.append((request.method, request.path, dict(request.query), body))
        if self.before and (answer := await self.before(request)) is not None:
            return answer
        if request.path == "/v1/traces":
            return self._add_spans(body)
        if request.headers.get("x-api-key") != KEY:
            raise web.HTTPUnauthorized
        answer = self._answer(request.method, request.path.strip("/").split("/"), request, body)
        if self.after and (other := await self.after(request)) is not None:
            return other
        return web.json_response(answer)

    def _answer(self, method, path, request, body):
        query = request.query
        match method, path:
            case "GET", ["info"]:
                flags = {"dataset_examples_multipart_enabled": True}
                return {"version": "0.18.0", "instance_flags": flags}
            case "GET", ["settings"]:
                return {"id": _TENANT, "display_name": "Tests", "created_at": _WHEN}
            case "GET", ["datasets"]:
                return [each for each in self.datasets.values() if each["name"] == query["name"]]
            case "POST", ["datasets"]:
                return self._add_dataset(body)
            case "GET", ["examples"]:
                own = [each for each in self.examples if each["dataset_id"] == query["dataset"]]
                return own[int(query["offset"]) :][: int(query["limit"])]
            case "POST", ["v1", "platform", "datasets", dataset, "examples"]:
                new = [each | {"dataset_id": dataset} for each in _gathered(body, "")]
                self.examples += new
                return {"count": len(new), "example_ids": [each["id"] for each in new]}
            case "GET", ["sessions"]:
                named = (
                    p for p in self.projects.values() if query.get("name") in (None, p["name"])
                )
                return list(named)[:1]
            case "POST", ["sessions"]:
                self.projects[body["id"]] = {"reference_dataset_id": None, "tenant_id": _TENANT}
                self.projects[body["id"]] |= body
                return self.projects[body["id"]]
            case "PATCH", ["sessions", project]:
                self.projects[project] |= {k: v for k, v in body.items() if v is not None}
                return self.projects[project]
            case "POST", ["runs", "multipart"]:
                self.runs += _gathered(body, "post.")
                self.feedback += _gathered(body, "feedback.")
                return {}
            case "POST", ["runs"]:
                self.runs.append(body)
                return {}
            case "PATCH", ["runs", id]:
                run = next(run for run in self.runs if run["id"] == id)
                run |= {key: value for key, value in body.items() if value is not None}
                return {}
            case "POST", ["api", "v2", "runs", "query"]:
                return self._query(body)
            case "GET", ["feedback"]:
                if int(query["limit"]) > 100:
                    raise web.HTTPUnprocessableEntity
                own = [each for each in self.feedback if each["run_id"] in query.getall("run")]
                return own[int(query["offset"]) :][: int(query["limit"])]
            case "POST", ["feedback"]:
                self.feedback.append(body)
                return body
        return self._hub(method, path, body)

    def _query(self, body):
        """With the defaults and bounds that LangSmith publishes for this route."""
        moment = datetime.fromisoformat
        until = moment(body.get("max_start_time") or datetime.now(UTC).isoformat())
        since = moment(body.get("min_start_time") or (until - timedelta(1)).isoformat())
        size, start = body.get("page_size", 100), int(body.get("cursor", 0))
        if not 1 <= size <= 1000 or until - since > timedelta(401):
            raise web.HTTPBadRequest
        names = [self.projects[id]["name"] for id in body["project_ids"]]
        runs = [
            run
            for run in (self.roots if body.get("is_root") else self.runs)
            if run["session_name"] in names and since <= moment(run["start_time"]) < until
        ]
        runs.sort(key=lambda run: moment(run["start_time"]), reverse=True)
        fields = [name.lower() for name in body.get("selects", ["ID"])]
        items = [{name: _listed(run).get(name) for name in fields} for run in runs[start:][:size]]
        return {"items": items, "next_cursor": str(start + size) if runs[start + size :] else None}

    def _hub(self, method, path, body):
        match method, path:
            case "GET", ["repos", "-", name] if name in self.repos:
                return {"repo": self.repos[name]}
            case "POST", ["repos"]:
                name = body["repo_handle"]
                counts = {f"num_{each}": 0 for each in ("likes", "downloads", "views", "commits")}
                own = {"id": _TENANT, "tenant_id": _TENANT, "owner": None, "full_name": name}
                times = {"created_at": _WHEN, "updated_at": _WHEN, "is_archived": False}
                self.repos[name] = body | counts | own | times
                return {"repo": self.repos[name]}
            case "GET", ["commits", "-", name]:
                return {"commits": self.commits[name][::-1]}
            case "POST", ["commits", "-", name]:
                if any(last["manifest"] == body["manifest"] for last in self.commits[name][-1:]):
                    raise web.HTTPConflict(text="Nothing to commit: prompt has not changed")
                self.commits[name].append(body | {"id": _TENANT, "commit_hash": uuid.uuid4().hex})
                return {"commit": self.commits[name][-1]}
        raise web.HTTPNotFound

    def _add_dataset(self, body):
        dataset = body | {"id": str(uuid.uuid4()), "created_at": _WHEN}
        self.datasets[dataset["id"]] = dataset
        return dataset

    def _add_spans(self, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return web.Response(content_type="application/x-protobuf")


def _listed(run):
    status = "ERROR" if run.get("error") else "SUCCESS" if run.get("end_time") else "PENDING"
    metadata = run.get("extra", {}).get("metadata", {})
    return run | {"status": status, "metadata": metadata, "run_type": run["run_type"].upper()}


async def _body(request):
    raw = await request.read()
    if request.content_type == "multipart/form-data":
        head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
        parts = email.message_from_bytes(head + raw).get_payload()
        return {_name(part): json.loads(part.get_payload(decode=True)) for part in parts}
    return json.loads(raw) if raw and request.content_type == "application/json" else raw


def _name(part):
    return part.get_param("name", header="Content-Disposition")


def _gathered(parts, prefix):
    """Parts named ID and ID.FIELD, as one object for each id."""
    objects = defaultdict(dict)
    for name, value in parts.items():
        if name.startswith(prefix):
            id, _, field = name.removeprefix(prefix).partition(".")
            objects[id] |= {"id": id} | ({field: value} if field else value)
    return list(objects.values())
