import asyncio
import json
import re
from collections import defaultdict
from dataclasses import replace

import pytest

import burnish
from burnish import Demo
from tests.support.apps import bench, questions
from tests.support.server import Answer
from tests.support.shapes import SHAPES

IN_FLIGHT = 64


def reply(body):
    tools = [tool["function"]["name"] for tool in body.get("tools", ())]
    if "Verdict" in tools:
        return Answer(tool_calls=[("Verdict", {"answer": "ok"})])
    if tools and body["messages"][-1]["role"] != "tool":
        return Answer(tool_calls=[("stock", {"item": "rope"})])
    return '{"answer": "ok"}' if "response_format" in body else "ok"


def held_until_all_have_come():
    come, everyone = set(), asyncio.Event()

    async def script(body):
        come.add(case_of(body))
        if len(come) == IN_FLIGHT:
            everyone.set()
        await asyncio.wait_for(everyone.wait(), 60)
        return reply(body)

    return script


def case_of(body):
    return int(re.search(r"item #(\d+)#", json.dumps(body["messages"]), re.I)[1])


def by_case(requests):
    sent = defaultdict(list)
    for body in requests:
        text = json.dumps([body["messages"], body.get("tools")])
        sent[case_of(body)].append(re.sub(r"call_\d+", "call", text))
    return sent


def tagged(prompts, number):
    return {n: replace(p, text=f"{p.text} <{number}:{n}>") for n, p in prompts.items()}


@pytest.mark.parametrize("shape", SHAPES)
async def test_each_of_64_candidates_reaches_the_server_with_its_own_prompts(shape, server):
    (graph, expected), cases = SHAPES[shape](server.model()), questions(IN_FLIGHT)
    server.script = reply
    async with bench(graph, concurrency=2 * IN_FLIGHT) as rig:
        found = await rig.discover(cases)
        assert {name: prompt.text for name, prompt in found.items()} == expected
        before = by_case(server.requests)

        server.requests.clear()
        server.script = held_until_all_have_come()
        rollouts = await rig.run_all((case, tagged(found, n)) for n, case in enumerate(cases))

    assert [(each.output, each.error) for each in rollouts] == [("ok", None)] * IN_FLIGHT
    assert server.most_in_flight >= IN_FLIGHT
    sent, seen = by_case(server.requests), set()
    for number, rollout in enumerate(rollouts):
        for call, text in zip(rollout.calls, sent[number], strict=True):
            assert call.prompts
            assert set(re.findall(r"<(\d+):(.*?)>", text)) == {
                (str(number), name) for name in call.prompts
            }
            seen.update(call.prompts)
    assert seen == set(expected)
    guidance = r'\{"content": "", "role": "system"\}, '
    for number, texts in before.items():
        untagged = {re.sub(guidance, "", re.sub(r" <\d+:.*?>", "", t)) for t in sent[number]}
        assert untagged == set(texts)


@pytest.mark.parametrize("shape", SHAPES)
async def test_apply_sends_what_the_rollouts_sent(shape, server):
    (graph, _), cases = SHAPES[shape](server.model()), questions(4)
    server.script = reply
    async with bench(graph) as rig:
        winner = tagged(await rig.discover(cases), "won")
        for call in (await rig.run(cases[0])).calls:
            if call.inputs:
                inputs = {name: str(value).replace("#", "") for name, value in call.inputs.items()}
                name = call.prompts[0]
                winner[name] = replace(winner[name], demos=(Demo(inputs, "shown"),))
        server.requests.clear()
        await rig.run_all((case, winner) for case in cases)
        measured, shipped = by_case(server.requests), burnish.apply(graph, rig.bundle(winner))
        inputs = [rig.app._invoker.interface.input(case) for case in cases]

    async def run(app):
        sync = shape == "agent_with_sync_middleware"
        await (asyncio.to_thread(app.batch, inputs) if sync else app.abatch(inputs))

    server.requests.clear()
    await run(shipped)
    assert by_case(server.requests) == measured
    assert all("<won:" in text for texts in measured.values() for text in texts)

    server.requests.clear()
    await run(graph)
    assert "<won:" not in json.dumps(server.requests)
