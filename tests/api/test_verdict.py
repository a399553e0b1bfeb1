"""Promise 1: an honest verdict."""

from aiohttp import web

from burnish.store import Store
from burnish.store.runs import Runs
from tests.support.jobs import act_out, optimize_on
from tests.support.server import Answer, text_of
from tests.support.sim_world import START_PROMPT, World


def splits_of(result):
    with Store() as store:
        cases = Runs(store).cases(Runs(store).get(result.name))
    return {split: {case.text for case in cases[split]} for split in cases}


def test_a_real_gain_is_found_and_proven(simulate):
    provider = simulate(world={"topics": 10})
    result = optimize_on(provider, 500, rows=300)
    assert result.verdict == "improved"
    assert 0 < result.test.gain_interval[0] < result.test.best - result.test.baseline
    assert provider.world.true_accuracy(result.prompts["main"].text) > 0.6


def test_luck_is_not_called_a_gain(simulate):
    worlds = [{"rules_work": False, "seed": seed, "noise": 1.0} for seed in range(4)]
    results = [optimize_on(simulate(world=world), 150) for world in worlds]
    assert [result.verdict for result in results].count("no_reliable_gain") >= 3
    assert all(result.notes for result in results if result.verdict != "improved")


def test_only_train_is_shown_and_test_comes_last(server):
    act_out(server, World(topics=10))
    result = optimize_on(server, 300)
    splits = splits_of(result)
    held_out = splits["validation"] | splits["test"]
    for body in server.requests:
        shown = body["messages"] if body["model"] == "rewriter" else body["messages"][:-1]
        assert not any(text in text_of({"messages": shown}) for text in held_out)
    is_test = [body["messages"][-1]["content"] in splits["test"] for body in server.requests]
    assert is_test == sorted(is_test)
    assert sum(is_test) == 2 * result.test.cases == 2 * len(splits["test"])


def test_no_test_split_is_untested(simulate):
    result = optimize_on(simulate(), 80, train_ratio=None)
    assert (result.verdict, result.test) == ("untested", None)
    assert "No cases were held out" in str(result)


def test_a_test_that_is_mostly_unscored_is_untested(simulate):
    stage = []

    def unscored_in_the_test(output, expected):
        return None if stage[-1] == "test" else output == expected

    result = optimize_on(
        simulate(), 80, evaluators=unscored_in_the_test, progress=lambda p: stage.append(p.stage)
    )
    assert (result.verdict, result.test) == ("untested", None)


def test_the_sides_are_compared_only_on_cases_that_both_were_scored_on(server):
    answer, stage, lost = act_out(server, World(topics=5)), [], set()

    def script(body):
        case = body["messages"][-1]["content"]
        if stage[-1] == "test" and body["messages"][0]["content"] == START_PROMPT:
            lost.update([case][len(lost) :])
            if case in lost:
                return web.Response(status=500, headers={"retry-after-ms": "5"})
        return answer(body)

    server.script = script
    result = optimize_on(server, 250, progress=lambda p: stage.append(p.stage))
    assert result.test.cases == len(splits_of(result)["test"]) - 1
    assert "left unscored" in str(result)


def test_rejected_rewrites_are_never_run_and_are_explained(server):
    answer = act_out(server)
    broken = Answer("<prompt>BROKEN and", "length")
    server.script = lambda body: broken if body["model"] == "rewriter" else answer(body)
    result = optimize_on(server, 120, strategy="reflect")
    assert result.prompts["main"].text == START_PROMPT
    assert (result.verdict, result.test.gain_interval) == ("no_reliable_gain", (0, 0))
    assert "cut off" in str(result) and "--rewriter" in str(result)
    assert not any("BROKEN" in text_of(body) for body in server.requests)


def test_replies_that_were_cut_off_are_explained(server):
    server.script = lambda body: Answer("Let me see", "length")
    assert "cut off on" in (said := str(optimize_on(server, 60))) and "--reply-tokens" in said
