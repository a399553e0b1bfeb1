"""Promise 2: a hard budget."""

import asyncio
import re

import pytest

import burnish
from burnish import Budget, InputError
from burnish.evals import Judge, Label
from tests.support.jobs import act_out, evaluate_on, optimize_on


@pytest.mark.parametrize(("calls", "concurrency"), [(41, 1), (97, 32), (200, 8)])
def test_the_provider_counts_what_the_run_reports_and_no_more_than_the_cap(
    simulate, calls, concurrency
):
    provider = simulate(faults={"latency": 0.003})
    result = optimize_on(provider, calls, concurrency=concurrency)
    assert provider.counts["requests"] == result.spent.calls <= calls
    assert provider.counts["tokens"] == result.spent.tokens
    assert provider.counts["most_in_flight"] <= concurrency
    assert result.test.cases >= 10


def test_judges_and_the_rewriter_share_the_cap_and_the_concurrency(server):
    answer = act_out(server)

    async def script(body):
        await asyncio.sleep(0.003)
        return "Score: 3" if body["model"] == "judge" else answer(body)

    server.script = script
    evaluators = [Label(), Judge("Is it right?", model=server.model("judge"))]
    result = optimize_on(server, 200, evaluators=evaluators, concurrency=3, strategy="reflect")
    assert {body["model"] for body in server.requests} == {"target", "judge", "rewriter"}
    assert len(server.requests) == result.spent.calls <= 200
    assert server.most_in_flight <= 3
    assert result.test is not None


def test_a_refusal_is_refunded(simulate):
    provider = simulate(faults={"server_error_rate": 0.2})
    evaluation = evaluate_on(provider, 30, budget=Budget(calls=30))
    assert provider.counts["server_error"] > 0
    assert evaluation.spent.calls == provider.counts["answered"] == 30


@pytest.mark.parametrize("fault", ["hang_rate", "disconnect_rate"])
def test_a_call_that_may_have_been_billed_stays_charged(simulate, fault):
    provider = simulate(faults={fault: 0.2})
    evaluation = evaluate_on(provider, 30, budget=Budget(calls=30), timeout=2)
    assert evaluation.spent.calls == provider.counts["requests"] == 30
    assert provider.counts["answered"] < 30


def test_the_clients_own_retries_cannot_pass_the_cap(simulate):
    provider = simulate(faults={"disconnect_rate": 0.2})
    model = provider.model(max_retries=5)
    evaluate_on(provider, 30, budget=Budget(calls=25), model=model)
    assert provider.counts["requests"] == 25
    assert model.root_async_client.max_retries == 5


@pytest.mark.parametrize(
    ("cap", "budget"),
    [("tokens", Budget(tokens=15_000)), ("cost", Budget(cost=0.015, prices={"*": (1, 1)}))],
)
def test_other_caps_hold_and_leave_room_for_the_test(simulate, cap, budget):
    provider = simulate()
    result = optimize_on(provider, budget=budget, concurrency=2)
    assert 7_000 < provider.counts["tokens"] <= 15_000 + 2 * 1_000
    assert result.test.cases >= 10
    assert result.spent.cost == (
        pytest.approx(result.spent.tokens / 1e6) if cap == "cost" else None
    )


def test_no_call_is_sent_once_the_time_is_up(simulate):
    provider = simulate(faults={"latency": 1.0})
    evaluation = evaluate_on(provider, budget=Budget(minutes=0.015), concurrency=2)
    assert provider.counts["requests"] <= 2
    assert sum(case.score is None for case in evaluation.cases) >= 18


def test_too_small_a_budget_is_refused_with_a_figure_that_does(simulate):
    provider = simulate()
    with pytest.raises(InputError, match="too small") as refusal:
        optimize_on(provider, 10)
    assert provider.counts["requests"] == 0
    figure = int(re.search(r"--max-calls (\d+)", str(refusal.value))[1])
    assert optimize_on(provider, figure).test is not None


def test_a_money_cap_needs_a_price(simulate):
    provider = simulate()
    with pytest.raises(InputError, match=r"price of openai:target.*--price"):
        optimize_on(provider, budget=Budget(cost=1))
    assert provider.counts["requests"] == 0


def test_a_published_price_is_used(server):
    evaluation = evaluate_on(server, model=server.model("gpt-4.1-mini"), budget=Budget(cost=1))
    assert evaluation.spent.cost == pytest.approx(
        ((evaluation.spent.tokens - 100) * 0.4 + 100 * 1.6) / 1e6
    )


def test_a_model_that_may_cost_money_needs_a_budget(simulate):
    with pytest.raises(InputError, match="needs a budget"):
        optimize_on(simulate(), budget=None)


@pytest.mark.parametrize("cap", [0, -1, float("nan"), float("inf"), "600"])
def test_a_cap_is_a_positive_number(cap):
    with pytest.raises(InputError, match="above zero"):
        burnish.Budget(calls=cap)


def test_a_call_that_timed_out_counts_against_the_tokens_too(simulate):
    provider = simulate(faults={"latency": 0.2, "slow_rate": 0.5})
    evaluation = evaluate_on(provider, 60, budget=Budget(tokens=600), timeout=1.5)
    assert provider.counts["tokens"] <= evaluation.spent.tokens <= 600 + 40


def test_a_dear_rewriter_cannot_eat_the_tests_share(simulate):
    prices = {"target": (0.1, 0.4), "rewriter": (15, 75)}
    result = optimize_on(simulate(), budget=Budget(cost=0.03, prices=prices))
    assert result.spent.cost <= 0.03 and result.test.cases >= 20


def test_a_cap_on_cost_alone_cannot_hold_a_free_model(simulate):
    with pytest.raises(InputError, match="--max-calls"):
        optimize_on(simulate(), budget=Budget(cost=1, prices={"*": (0, 0)}))
