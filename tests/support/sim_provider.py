# /// script
# requires-python = ">=3.11"
# dependencies = ["aiohttp"]
# ///
"""A simulated model provider on loopback that counts calls from the outside and injects faults.

    uv run sim_provider.py [PORT]        (8099 unless given)

PUT  /NAME          make or reset a provider; JSON body {"world": {...}, "faults": {...}} with
                    fields of World (sim_world.py) and Faults (below), all optional
GET  /NAME/cases?n= labelled tickets as CSV, columns text and queue
POST /NAME/v1/chat/completions   OpenAI protocol; models "target" and "rewriter"
POST /NAME/truth    the body is a prompt; returns its true accuracy
GET  /NAME/stats    what was really asked and answered

The target answers the last ticket in a request. max_tokens and n are ignored.
"""

import asyncio
import json
import random
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from tests.support.sim_world import World


@dataclass
class Faults:
    """Each rate is the share of requests that meet that fault."""

    latency: float = 0.0  # Seconds per answer.
    slow_rate: float = 0.0  # These take ten times as long.
    rate_limit_rate: float = 0.0
    server_error_rate: float = 0.0
    disconnect_rate: float = 0.0
    hang_rate: float = 0.0
    think_rate: float = 0.0  # The answer follows a <think> block that names other queues.
    truncate_rate: float = 0.0  # Rewrites only: cut off inside a <think> block.
    max_in_flight: int = 100_000  # Beyond it, 429.
    context_chars: int = 1_000_000  # Beyond it, 400.
    quota: int = 10**9  # After this many answers, 429 insufficient_quota for good.
    reject_key: bool = False


@dataclass
class Provider:
    world: World
    faults: Faults
    rng: random.Random = field(default_factory=lambda: random.Random(0))
    counts: Counter[str] = field(default_factory=Counter)
    seen: set[int] = field(default_factory=set)
    in_flight: int = 0
    first: float = 0.0
    last: float = 0.0

    def strikes(self, rate: float) -> bool:
        return self.rng.random() < rate

    def refusal(self, prompt: str) -> tuple[int, str] | None:
        faults = self.faults
        if faults.reject_key:
            return 401, "invalid_api_key"
        if self.counts["answered"] >= faults.quota:
            return 429, "insufficient_quota"
        if len(prompt) > faults.context_chars:
            return 400, "context_length_exceeded"
        if self.in_flight >= faults.max_in_flight or self.strikes(faults.rate_limit_rate):
            return 429, "rate_limit_exceeded"
        return (500, "server_error") if self.strikes(faults.server_error_rate) else None

    def reply(self, model: str, prompt: str) -> tuple[str, str]:
        """The text and its finish reason."""
        if model == "rewriter" and self.strikes(self.faults.truncate_rate):
            return "<think>The prompt should perhaps", "length"
        text = self.world.rewrite(prompt) if model == "rewriter" else self.world.answer(prompt)
        if self.strikes(self.faults.think_rate):
            text = f"<think>Is it amber? Or ```birch```, cedar, delta?</think>\n{text}"
        return text, "stop"

    def record(self, model: str, prompt: str, tokens: int) -> None:
        key = hash((model, prompt))
        self.counts.update({"answered": 1, f"answered_{model}": 1, "tokens": tokens})
        self.counts["repeated_target"] += model == "target" and key in self.seen
        self.seen.add(key)
        self.last = time.monotonic()


providers: dict[str, Provider] = {}
routes = web.RouteTableDef()


def provider_of(request: web.Request) -> Provider:
    if (name := request.match_info["name"]) not in providers:
        raise web.HTTPNotFound(text=f"PUT /{name} first")
    return providers[name]


def text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def completion(body: dict[str, Any], text: str, finish: str, usage: dict[str, int]) -> web.Response:
    head = {
        "id": f"sim-{time.monotonic_ns()}",
        "created": 0,
        "model": body["model"],
        "usage": usage,
    }
    choice = {"index": 0, "finish_reason": finish}
    message = {"role": "assistant", "content": text}
    if not body.get("stream"):
        choices = [choice | {"message": message}]
        return web.json_response(head | {"object": "chat.completion", "choices": choices})
    chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return web.Response(text=events, content_type="text/event-stream")


def error(status: int, code: str) -> web.Response:
    detail = {"message": code.replace("_", " "), "type": code, "code": code}
    headers = {"Retry-After": "1"} if code == "rate_limit_exceeded" else {}
    return web.json_response({"error": detail}, status=status, headers=headers)


@routes.post("/{name}/v1/chat/completions")
async def chat(request: web.Request) -> web.Response:
    provider, body = provider_of(request), await request.json()
    faults, model = provider.faults, body["model"]
    prompt = "\n".join(map(text_of, body["messages"]))
    provider.counts["requests"] += 1
    provider.first = provider.first or time.monotonic()
    if model not in ("target", "rewriter"):
        return error(404, "model_not_found")
    if refusal := provider.refusal(prompt):
        provider.counts[refusal[1]] += 1
        return error(*refusal)
    if provider.strikes(faults.hang_rate):
        await asyncio.sleep(3600)
    if provider.strikes(faults.disconnect_rate) and request.transport:
        request.transport.abort()
        return web.Response()
    text, finish = provider.reply(model, prompt)
    usage = {"prompt_tokens": len(prompt) // 4 + 1, "completion_tokens": len(text) // 4 + 1}
    usage["total_tokens"] = sum(usage.values())
    # Counted before the wait: a provider bills a call even if its client has gone.
    provider.record(model, prompt, usage["total_tokens"])
    provider.in_flight += 1
    provider.counts["most_in_flight"] = max(provider.counts["most_in_flight"], provider.in_flight)
    try:
        await asyncio.sleep(faults.latency * (10 if provider.strikes(faults.slow_rate) else 1))
    finally:
        provider.in_flight -= 1
        provider.last = time.monotonic()
    return completion(body, text, finish, usage)


@routes.put("/{name}")
async def create(request: web.Request) -> web.Response:
    settings = await request.json() if request.can_read_body else {}
    try:
        world, faults = World(**settings.get("world", {})), Faults(**settings.get("faults", {}))
    except TypeError as unknown:
        raise web.HTTPBadRequest(text=str(unknown)) from unknown
    providers[request.match_info["name"]] = Provider(world, faults)
    return web.json_response({"base_url": f"{request.url}/v1"})


@routes.get("/{name}/cases")
async def cases(request: web.Request) -> web.Response:
    rows = provider_of(request).world.cases(int(request.query.get("n", 300)))
    return web.Response(text="text,queue\n" + "".join(f"{r['text']},{r['queue']}\n" for r in rows))


@routes.post("/{name}/truth")
async def truth(request: web.Request) -> web.Response:
    return web.json_response(provider_of(request).world.true_accuracy(await request.text()))


@routes.get("/{name}/stats")
async def stats(request: web.Request) -> web.Response:
    provider = provider_of(request)
    return web.json_response({**provider.counts, "seconds": max(0, provider.last - provider.first)})


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.add_routes(routes)
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8099
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, backlog=2048, shutdown_timeout=1)
