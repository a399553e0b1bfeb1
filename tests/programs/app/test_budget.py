import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest
from aiohttp import web
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult

import burnish
from burnish import Budget, RunError
from burnish.evals import Exact
from burnish.rollouts.faults import BudgetExhausted
from tests.support.apps import asking, bench, line, questions
from tests.support.server import Answer
from tests.support.shapes import SHAPES, Verdict


def refusal(status, message="no"):
    headers = {"retry-after-ms": "1"}
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


def retrying(server):
    return server.model().with_retry(stop_after_attempt=5, wait_exponential_jitter=False)


def with_fallbacks(server):
    return server.model().with_fallbacks([server.model("spare")])


def with_client_retries(server):
    return server.model(max_retries=6)


@pytest.mark.parametrize("model", [retrying, with_fallbacks, with_client_retries])
def test_the_cap_counts_every_request_that_may_be_billed(model, server):
    server.script = lambda body: web.Response(text="{") if len(server.requests) % 2 else "ok"
    graph = line(asking(model(server)))
    evaluation = burnish.evaluate(graph, questions(30), budget=Budget(calls=11))
    assert len(server.requests) == evaluation.spent.calls == 11
    assert {case.score for case in evaluation.cases} == {1.0, None}


def test_a_clients_own_retries_are_off_and_the_users_model_keeps_them(server):
    server.script = lambda body: refusal(500)
    model = with_client_retries(server)
    with pytest.raises(RunError, match="keeps failing"):
        burnish.evaluate(line(asking(model)), questions(1), [Exact()], budget=Budget(calls=100))
    assert len(server.requests) == 6
    assert model.root_client.max_retries == 6


def insisting(model):
    def answer(state):
        while True:
            with suppress(Exception):
                model.invoke(state["question"])

    return line(answer)


async def test_a_node_that_loops_and_swallows_errors_stops_at_the_cap_unscored(server):
    async with bench(insisting(server.model()), calls=9) as rig:
        with pytest.raises(BudgetExhausted):
            await rig.run(questions(1)[0])
    assert len(server.requests) == 9


async def test_a_node_that_loops_cannot_spend_the_whole_budget_on_one_case(server):
    async with bench(insisting(server.model()), recursion_limit=2) as rig:
        rollout = await rig.run(questions(1)[0])
    assert "made 8 model calls on one case" in rollout.error
    assert len(server.requests) == 8


@pytest.mark.parametrize("status", [404, 500])
def test_the_apps_fallback_answers_for_a_model_that_is_down(status, server, caplog):
    server.script = lambda body: "ok" if body["model"] == "spare" else refusal(status)
    spare = [server.model("spare")]
    model = server.model().with_fallbacks(spare, exceptions_to_handle=(openai.APIStatusError,))
    evaluation = burnish.evaluate(line(asking(model)), questions(8), budget=Budget(calls=20))
    assert (evaluation.score, evaluation.spent.calls) == (1.0, 8)
    assert "fell back" in caplog.text


def test_a_wrong_key_stops_the_run_even_if_the_app_hides_it(server):
    server.script = lambda body: refusal(401)

    def answer(state):
        try:
            return asking(server.model())[1](state)
        except Exception:
            return {"answer": "Sorry."}

    with pytest.raises(RunError, match="key"):
        burnish.evaluate(line(answer), questions(4), budget=Budget(calls=20))


async def test_a_request_too_long_for_the_context_is_a_zero_with_its_reason(server):
    server.script = lambda body: refusal(400, "maximum context length exceeded")
    async with bench(line(asking(server.model()))) as rig:
        assert "too long for the context" in (await rig.run(questions(1)[0])).error


async def test_an_answer_that_misses_the_schema_is_the_nodes_failure(server):
    judge = server.model().with_structured_output(Verdict)
    async with bench(line(("answer", lambda state: judge.invoke(state["question"])))) as rig:
        rollout = await rig.run(questions(1)[0])
    assert "ValidationError" in rollout.error
    assert ([call.node for call in rollout.calls], len(server.requests)) == (["answer"], 1)


@pytest.mark.parametrize("shape", ["agent_with_a_tool", "structured_output", "streaming_nodes"])
async def test_a_rollout_run_again_is_replayed_from_the_store(shape, server):
    def script(body):
        tool = body.get("tools", [{}])[0].get("function", {}).get("name")
        if tool and body["messages"][-1]["role"] != "tool":
            return Answer(tool_calls=[(tool, {"answer": "ok", "item": "rope"})])
        return '{"answer": "ok"}'

    server.script = script
    async with bench(SHAPES[shape](server.model())[0]) as rig:
        first, again = [await rig.run(questions(1)[0]) for _ in range(2)]
    assert (again.output, again.error) == (first.output, None)
    assert len(server.requests) == len(again.calls) == 2


async def test_the_apps_llm_cache_is_neither_read_nor_filled(server):
    model = server.model(cache=(cache := InMemoryCache()))
    async with bench(line(asking(model))) as rig:
        await rig.run(questions(1)[0])
    assert (rig.spent, len(server.requests), cache._cache) == (1, 1, {})


async def test_a_model_that_wraps_another_is_counted_once(server):
    class Wrapper(BaseChatModel):
        inner: BaseChatModel
        _llm_type = property(lambda self: "wrapper")

        def _generate(self, messages, stop=None):
            return ChatResult(generations=[ChatGeneration(message=self.inner.invoke(messages))])

    async with bench(line(asking(Wrapper(inner=server.model()))), concurrency=1) as rig:
        rollout = await rig.run(questions(1)[0])
    assert (rollout.output, rig.spent, len(server.requests)) == ("ok", 1, 1)


async def test_calls_from_a_raw_thread_pool_count_too(server):
    model = server.model()

    def answer(state):
        with ThreadPoolExecutor(3) as pool:
            return {"answer": [each.text for each in pool.map(model.invoke, "abcdef")]}

    async with bench(line(answer), calls=4) as rig:
        with pytest.raises(BudgetExhausted):
            await rig.run(questions(1)[0])
    assert len(server.requests) == 4


async def test_a_node_that_hangs_times_out_and_a_slow_model_does_not(server):
    async def slowly(body):
        await asyncio.sleep(1.3)
        return "ok"

    server.script, release = slowly, threading.Event()
    hanging = ("wait", lambda state: {"answer": release.wait(60)})
    case, patient = questions(1)[0], line(asking(server.model()))
    async with bench(line(hanging), timeout=1) as stuck, bench(patient, timeout=1) as slow:
        hung, answered = await asyncio.gather(stuck.run(case), slow.run(case))
    release.set()
    assert "ran for 1 s" in hung.error
    assert answered.output == "ok"


async def test_the_callers_loop_has_its_own_executor_again_afterwards(server):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1, "mine"))
    graph = line(("nap", lambda state: time.sleep(0.01)), asking(server.model()))
    evaluation = await burnish.aevaluate(graph, questions(8), budget=Budget(calls=8))
    assert evaluation.score == 1
    assert (await asyncio.to_thread(threading.current_thread)).name.startswith("mine")
