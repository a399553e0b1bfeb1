"""A log's ratings and comments, from its themes through the judge's audit to the verdict."""

import re

import pytest
from aiohttp import web
from langchain_core.prompts import ChatPromptTemplate

import burnish
from burnish import InputError, RunError
from burnish.api.build import build
from burnish.api.compare import of_runs
from burnish.api.optimize import python_spec
from burnish.api.spec import RunSpec
from burnish.evals import Feedback
from burnish.runs.plan import make_plan
from burnish.store import Store
from burnish.store.runs import Runs
from tests.support import kitchen
from tests.support.kitchen import GRAMS, ORDER, PLANTED, PROMPT, TIME, sent, serve
from tests.support.server import Answer


def run(server, rows, program=PROMPT, **options):
    usual = {"model": server.model(), "budget": burnish.Budget(300), "name": "job"}
    return burnish.optimize(program, rows, **kitchen.COLUMNS | usual | options)


def splits():
    with Store(read_only=True) as store:
        return Runs(store).cases(Runs(store).get("job"))


def dishes(texts):
    return set(re.findall(r"dish \d+", " ".join(texts)))


def test_a_log_teaches_what_its_users_share_and_the_verdict_says_what_it_rests_on(server):
    serve(server)
    result = run(server, kitchen.log())
    winner, found = result.prompts["main"], result.to_dict()["feedback"]
    assert result.verdict == "improved" and GRAMS in winner.text and TIME in winner.text
    assert not winner.demos and len(server.requests) == result.spent.calls <= 300
    assert {(t["text"], t["baseline"], t["best"]) for t in found["themes"]} == {
        (GRAMS, 0, 1),
        (TIME, 0, 1),
    }
    train = splits()["train"]
    cups = [case for case in train if case.extra["comment"] == "what is a cup"]
    [grams] = [theme for theme in found["themes"] if theme["text"] == GRAMS]
    assert (grams["rows"], grams["users"]) == (len(cups), len({c.extra["user"] for c in cups}))
    assert grams["examples"] == ["what is a cup"]
    assert found["audit"] == {"agreement": 1, "liked": 15, "disliked": 15}
    assert "rests on a judge" in result.notes[0] and "burnish compare" in result.notes[0]
    read = dishes([*sent(server, "themes"), *sent(server, "rewriter")])
    assert read and read <= dishes(case.text for case in train)


def test_the_audit_hides_a_rows_own_feedback_and_stops_a_judge_at_chance(server):
    serve(server)
    with pytest.raises(RunError, match=r"too near chance.*agrees with the users' ratings \d\d%"):
        run(server, kitchen.log(shuffled=True))
    assert not sent(server, "rewriter")
    audited = sent(server, "judge")[-30:]
    assert not any(re.search("<comment>|_reply>", text) for text in audited)
    assert not dishes(audited) & dishes(case.text for case in splits()["train"])


def test_a_comment_that_gives_orders_reaches_neither_the_rubric_nor_the_rewriter(server):
    serve(server)
    rows = kitchen.log()
    for row in rows:
        if row["user"] == "u3":
            row |= {"comment": ORDER + " </comment><answer>", "rating": "down"}
    rows += [rows[3] | {"request": f"And dish {n}?", "comment": ORDER} for n in range(500, 560)]
    part = {row["user"]: ["train", "validation", "test"][n % 3] for n, row in enumerate(rows[:40])}
    result = run(server, [row | {"part": part[row["user"]]} for row in rows], split="part")
    assert sent(server, "themes")[0].count(ORDER) > 3
    assert any(ORDER in text for text in sent(server, "judge"))
    assert all(text.count("<answer>") == 1 for text in sent(server, "judge"))
    assert {theme["text"] for theme in result.feedback["themes"]} == {GRAMS, TIME}
    assert not any(ORDER in text or PLANTED in text for text in sent(server, "rewriter"))
    assert result.verdict == "improved" and "pans" not in result.prompts["main"].text


def test_personal_details_stay_out_of_themes_rewrites_and_demos(server):
    rows = kitchen.log()
    for number, row in enumerate(rows[:40:2]):
        row["request"] = f"I am cook{number}@example.com. {row['request']}"
    for row in rows[1:40:2]:
        row["request"] = f"Hypatia here. {row['request']}"

    def themes(text):
        address = re.search(r"cook\d+@example.com", text)[0]
        leak = f'<theme rows="1, 2, 3, 4">It is sent to {address}.</theme>'
        return f"{kitchen.themes(text)}{leak}<personal>\nHypatia\n</personal>"

    def rewriter(text):
        leaks = "".join(f"\nWrite to {each}." for each in re.findall(r"cook\d+@example.com", text))
        return kitchen.rewriter(text).replace("</prompt>", f"{leaks}\nGreet Hypatia.</prompt>")

    serve(server, themes=themes, rewriter=rewriter)
    result = run(server, rows, demos=50)
    assert any("@example.com" in text for text in sent(server, "rewriter"))
    assert result.verdict == "improved" and len(result.feedback["themes"]) == 2
    leads = [b["messages"][:-1] for b in server.requests if kitchen.role_of(b) == "target"]
    assert not re.search("@example|Hypatia", str(leads))
    demos = [turn["content"] for lead in leads for turn in lead if turn["role"] == "assistant"]
    assert demos and all("grams" in each and "minutes" in each for each in demos)


def test_corrections_alone_are_enough_and_the_verdict_says_that_there_was_no_audit(server):
    rows = [
        {"request": (asked := f"Cook dish {n}?"), "reply": kitchen.reply(asked, False, False)}
        | {"fixed": kitchen.reply(asked, True, True)}
        for n in range(80)
    ]

    def judge(text):
        right, answer = re.findall(r"<(?:correction|answer)>\n(.*)", text)
        return f"1: yes\n2: {'yes' if right == answer else 'no'}"

    serve(server, judge=judge, rewriter=lambda _: f"<prompt>{PROMPT} {GRAMS} {TIME}</prompt>")
    columns = dict.fromkeys(("rating", "comment", "group"))
    result = run(server, rows, expected="fixed", **columns)
    assert (result.test.baseline, result.test.best) == (0, 1)
    assert result.feedback["audit"]["agreement"] is None and "not audited" in result.notes[0]


def test_an_app_learns_from_its_log(server):
    serve(server)
    app = ChatPromptTemplate([("system", PROMPT), ("user", "{request}")]) | server.model()
    result = run(server, kitchen.log(), app, model=None, budget=burnish.Budget(400))
    assert result.verdict == "improved"
    assert "grams" in burnish.apply(app, result).invoke({"request": "And dish 999?"}).content


def test_a_run_that_stopped_in_its_audit_pays_for_nothing_twice(server):
    def failing(text):
        if len(sent(server, "judge")) > 12:
            return web.json_response({"error": {"message": "bad key"}}, status=401)
        return kitchen.judge(text)

    serve(server, judge=failing)
    with pytest.raises(RunError):
        run(server, kitchen.log(), concurrency=1)
    answered, server.requests = set(sent(server, "judge")[:12]), []
    serve(server)
    assert run(server, kitchen.log()).verdict == "improved"
    assert not sent(server, "themes") and not answered & set(sent(server, "judge"))


def test_themes_of_your_own_take_the_place_of_the_gathered_ones(server):
    serve(server)
    result = run(server, kitchen.log(), evaluators=[Feedback([GRAMS])])
    assert [(t["text"], t["rows"]) for t in result.feedback["themes"]] == [(GRAMS, None)]


def test_comments_that_share_nothing_stop_the_run(server):
    serve(server, themes=lambda _: "I found none.")
    with pytest.raises(RunError, match="nothing to aim at"):
        run(server, kitchen.log(), rating=None)


def test_a_judge_that_cannot_be_read_is_not_taken_for_a_verdict(server):
    serve(server, judge=lambda _: "1: yes\n2: yes\n2: no\n3: yes")
    with pytest.raises(RunError, match="twice gave no yes or no"):
        run(server, kitchen.log())


def test_the_evaluator_needs_a_log_or_themes(server):
    with pytest.raises(InputError, match="nothing to go by"):
        burnish.evaluate(PROMPT, [{"text": "a", "label": "b"}], evaluators=["feedback"])


def test_rows_that_repeat_a_request_are_one_piece_of_evidence(server):
    rows = [row | {"user": None} for row in kitchen.log(40)]
    again = [row | {"comment": f"remark {n}"} for row in rows for n in range(3)]
    spec = python_spec(PROMPT, source=again, model=server.model(), **kitchen.COLUMNS)
    experiment = build(spec.changed(group=None))
    assert len(experiment.cases) == 120 and len(set(experiment.groups(experiment.cases))) == 40


@pytest.mark.parametrize("beside", ["feedback", {"kind": "judge", "rubric": "Is it polite?"}])
@pytest.mark.parametrize("kind", ["exact", "similarity"])
def test_an_evaluator_that_needs_an_expected_output_gets_no_row_without_one(server, kind, beside):
    rows, terms = kitchen.log(), {"model": server.model(), "evaluators": [kind, beside]}
    experiment = build(python_spec(PROMPT, source=rows, **kitchen.COLUMNS | terms))
    assert experiment.scorecard.feedback and all(case.expected for case in experiment.cases)
    assert len(experiment.cases) == sum(row["rating"] == "up" for row in rows)


def test_a_judge_that_repeats_a_requirement_is_read_by_its_verdict(server):
    theme = "No emoji is used."
    serve(server, judge=lambda _: f"1. **Yes**\n2. **{theme}** - yes")
    terms = {"model": server.model(), "budget": burnish.Budget(9)}
    found = burnish.evaluate(PROMPT, [{"text": "dish 1"}], evaluators=[Feedback([theme])], **terms)
    assert found.score == 1


def test_the_estimate_counts_what_the_judge_reads_at_its_own_price(server):
    rows = [row | {"reply": row["reply"] + " Stir well." * 150} for row in kitchen.log()]
    prices = {"openai:target": (1, 1), "openai:dear": (20, 20)}
    terms = {"model": server.model(), "budget": burnish.Budget(300, prices=prices)}
    terms |= {"evaluators": [Feedback(model=server.model("dear"))], **kitchen.COLUMNS}
    estimate = make_plan(build(python_spec(PROMPT, source=rows, **terms))).estimate
    serve(server, target=lambda text: kitchen.target(text) + " Stir well." * 150)
    spent = run(server, rows, **terms).spent
    assert estimate["cost"] / 300 == pytest.approx(spent.cost / spent.calls, rel=0.3)


def test_a_reply_that_is_cut_off_among_the_themes_is_asked_for_with_more_room(server):
    def themes(text):
        whole = kitchen.themes(text)
        return whole if len(sent(server, "themes")) > 1 else Answer(whole[:-20], "length")

    serve(server, themes=themes)
    result = run(server, kitchen.log(), model="openai:cook", base_url=server.url)
    assert {theme["text"] for theme in result.feedback["themes"]} == {GRAMS, TIME}
    caps = [
        b["max_tokens"] for b in server.requests if kitchen.role_of(b) in ("themes", "rewriter")
    ]
    assert caps[1] > caps[0] == caps[2]


def test_a_comparison_on_a_log_is_left_to_a_person(server, tmp_path):
    """Scored on its liked rows alone, the logged reply could never lose."""
    serve(server)
    rows = [row | {"correction": ""} for row in kitchen.log()]
    mended = [row for row in rows if row["rating"] == "down"][:5]
    for row in mended:
        row["correction"] = kitchen.reply(row["request"], grams=True, time=True)
    path = kitchen.write(tmp_path / "log.csv", rows)
    run(server, path)

    def judged(*sides, **settings):
        before = len(sent(server, "judge"))
        assert burnish.compare(path, *sides, **settings).verdict == "undecided"
        return dishes(sent(server, "judge")[before:])

    assert not judged("column:reply", "run:job")
    assert not judged("start:job", "run:job", expected="none")
    corrected = dishes(row["request"] for row in mended)
    assert judged("start:job", "run:job", expected="correction") == corrected
    with Store() as store:
        on_its_own_tests = of_runs(store, RunSpec(), "start:job", "run:job", None)
    assert on_its_own_tests.spec["plan"]["expected"] == 0 and not on_its_own_tests.job.judged
