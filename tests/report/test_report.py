import re

import pytest

from burnish.core import Candidate, Case, Prompt
from burnish.core.loops import synchronous
from burnish.evals import Exact
from burnish.report.pages import run_page
from burnish.store import Store
from burnish.store.events import GenerationSettled
from burnish.store.history import History
from burnish.store.reader import RunView
from burnish.store.runs import Runs
from tests.report import scenes
from tests.support.jobs import optimize_on
from tests.support.media import assistant, data_url, image, png, user
from tests.support.server import text_of


def stored(name):
    with Store(read_only=True) as store:
        return Runs(store).get(name).result


def events(name, kind):
    with Store(read_only=True) as store:
        return RunView(store, Runs(store).get(name)).events(kind)


def cells(page, section, name):
    """The figures in the visible row that has this name."""
    row = page.locator(f"{section} tr:visible", has=page.get_by_text(name, exact=True))
    return row.first.locator("td.n").all_inner_texts()


def score_at(figure, y):
    """The score that a chart's own axis gives to a height."""
    ticks = figure.locator(".axis.left line").evaluate_all(
        "all => all.map(e => e.y1.baseVal.value)"
    )
    return (max(ticks) - float(y)) / (max(ticks) - min(ticks))


def test_a_classification_report_leads_with_the_verdict_and_agrees_with_it(server, open_report):
    result = scenes.classification(server, calls=300)
    page, test, metrics = open_report(result.name), result.test, stored(result.name)["metrics"]
    assert page.locator("h1").inner_text() == "The new prompt is better."
    assert f"from {test.baseline:.2f} to {test.best:.2f}" in page.locator(".lead").inner_text()
    assert page.locator(".end").all_text_contents() == [f"{x:+.2f}" for x in test.gain_interval]
    zero, span = (page.locator(f".interval .{each}").bounding_box() for each in ("zero", "span"))
    assert zero["x"] < span["x"]
    order = page.locator("section").evaluate_all("all => all.map(each => each.id)")
    assert order == ["verdict", "prompts", "search", "cases", "metrics", "setup"]

    added = "".join(page.locator("#prompts ins").all_text_contents())
    learned = [hint for hint in scenes.HINTS if hint in result.prompts["main"].text]
    assert learned and all(hint in added for hint in learned)
    assert "Reply with the name" not in added
    page.get_by_text("After", exact=True).click()
    assert page.locator("#prompts .text:visible").inner_text() == result.prompts["main"].text

    dots = page.locator("#progress .test circle").all()
    drawn = [score_at(page.locator("#progress"), dot.get_attribute("cy")) for dot in dots]
    assert drawn == pytest.approx([test.baseline, test.best], abs=0.001)
    page.locator(".iteration.winner summary").click()
    assert page.locator(".iteration.winner .more a").first.is_visible()
    assert page.locator("#descent b").first.inner_text() == "baseline"

    sides = [metrics[side]["test"] for side in ("baseline", "best")]
    for name, key in [("Macro-F1", "macro_f1"), ("Accuracy", "accuracy"), ("Coverage", "coverage")]:
        assert cells(page, "#metrics", name)[:2] == [f"{side[key]:.2f}" for side in sides]
    for side, matrix in zip(sides, page.locator(".matrix:visible").all(), strict=True):
        counts = [str(count) for row in side["confusion"]["counts"] for count in row if count]
        assert matrix.locator(".cell text").all_text_contents() == counts
    fixed, broken = (
        page.locator(f"#cases-{group}-panel .tag", has_text="test").count()
        for group in ("fixed", "broken")
    )
    assert fixed - broken == round((sides[1]["accuracy"] - sides[0]["accuracy"]) * test.cases)


def test_markup_in_cases_labels_replies_and_prompts_stays_text(server, open_report):
    page = open_report(scenes.markup(server).name)
    assert page.title() == "markup · burnish"
    assert page.locator("script, img, #bold").count() == 0
    for part in ("#iterations ins", "#cases .text", "#cases .call"):
        assert scenes.MARKUP in "".join(page.locator(part).all_text_contents())
    assert "<script>alert(1)</script>" in page.locator(".matrix text").all_text_contents()
    assert "\\x1b[2J \\u202e" in page.locator("#cases").text_content()


def test_77_classes_are_listed_weakest_first_and_their_matrix_fits(server, open_report):
    result = scenes.many_classes(server)
    page = open_report(result.name)
    shown = page.locator(".classes:visible td.strong").all_inner_texts()
    table = stored(result.name)["metrics"]["best"]["test"]["per_class"]
    expected = sorted(f"{row['f1']:.2f}" for row in table.values() if row["support"])
    assert (len(shown), shown[: len(expected)]) == (len(table), expected)
    assert page.locator(".matrix.dense:visible").bounding_box()["width"] < 1100


def test_extraction_shows_fields_and_counts_faults_apart(server, open_report):
    result = scenes.extraction(server)
    page, start = open_report(result.name), stored(result.name)["metrics"]["baseline"]["test"]
    assert cells(page, "#metrics", "place.area")[0] == f"{start['fields']['place.area']:.2f}"
    assert cells(page, "#metrics", "Invalid JSON")[0] == str(start["invalid_json"])
    assert cells(page, "#metrics", "A wrong value")[0] == str(start["wrong_values"])


def test_a_run_judged_by_a_local_function_is_reported_without_it(server, open_report):
    result = scenes.generation(server)
    asked = len(server.requests)
    page = open_report(result.name)
    means = [float(cells(page, "#metrics", name)[0]) for name in ("judge", "short")]
    assert sum(means) / 2 == pytest.approx(result.test.baseline, abs=0.01)
    assert "Vague, and drops a fact." in page.locator("#cases").text_content()
    assert "openai:judge" in page.locator("#setup").inner_text()
    assert len(server.requests) == asked


def test_a_run_with_no_test_claims_no_proof(server, open_report):
    page = open_report(scenes.number(server).name)
    assert page.locator("h1").inner_text() == "There is no held-out proof either way."
    assert page.locator(".interval").count() == 0
    assert page.locator("#metrics > .tabs > label").count() == 1


def test_an_apps_case_opens_to_each_nodes_call(server, open_report):
    result = scenes.app(server)
    page = open_report(result.name)
    assert page.locator(".prompt h3").all_inner_texts() == list(result.prompts)
    page.locator(".case > summary").first.click()
    calls = page.locator(".case[open] .side").last.locator(".call")
    assert calls.locator("summary b").all_inner_texts() == ["1. planner", "2. solver"]
    calls.last.locator("summary").click()
    assert "Plan: Twice" in calls.last.inner_text()


def test_evolution_draws_both_figures_from_the_store(server, open_report):
    result = scenes.evolution(server)
    page = open_report(result.name)
    fitness, population = page.locator("#fitness"), page.locator("#population")
    generations = [
        sorted(member["fitness"] for member in each.members)
        for each in events(result.name, GenerationSettled)
    ]
    medians = [each.get_attribute("d").split()[1] for each in fitness.locator(".median").all()]
    assert len(medians) > 1
    assert [score_at(fitness, y) for y in medians] == pytest.approx(
        [middle for _, middle, _ in generations], abs=0.001
    )
    lines = [
        each.get_attribute("d").split()[1] for each in population.locator(".dashed path").all()
    ]
    alone = [each["score"] for each in result.references[1:]]
    assert [score_at(population, y) for y in lines] == pytest.approx(alone, abs=0.001)
    assert [population.locator(f".{kind} circle").count() for kind in ("hollow", "test")] == [3, 3]
    assert cells(page, "#references", "The winner")[2] == "3"


def test_turns_are_drawn_for_each_episode(server, open_report):
    page = open_report(scenes.reflection(server).name)
    tips = page.locator("#metrics .chart:visible .best title").all_text_contents()
    assert tips == ["Winner, episode 1: 2", "Winner, episode 2: 1", "Winner, episode 3: 1"]
    page = open_report(scenes.episodes(server).name)
    assert cells(page, "#metrics", "Mean turns")[:2] == ["2.00", "1.00"]


def test_where_nothing_wins_the_start_stays(simulate, open_report):
    result = optimize_on(simulate(world={"known": 1.0}), 120)
    page = open_report(result.name)
    assert page.locator("h1").inner_text() == "The starting prompt stays."
    assert page.locator("#prompts ins, .interval").count() == 0


@pytest.mark.parametrize("answers", [1, 40])
def test_a_stopped_run_has_a_report_that_says_how_to_go_on(server, open_report, answers):
    scenes.out_of_credit(server, answers)
    page = open_report("cut short")
    assert page.locator("h1").inner_text() == "The run stopped before its verdict."
    assert "No credit." in page.locator("#stop-reason").inner_text()
    assert server.url not in page.content()
    assert page.locator(".command").inner_text() == "burnish resume 'cut short'"
    assert page.locator("#spent dd").first.inner_text() == f"{answers} of 300"


def test_every_stage_of_a_run_can_be_drawn(server):
    headlines = {}

    def draw(progress):
        if (key := (progress.stage, progress.round)) not in headlines:
            with Store(read_only=True) as store:
                page = run_page(store, Runs(store).get("classification"))
            headlines[key] = re.search("<h1>(.*)</h1>", page)[1]

    scenes.classification(server, calls=120, rounds=2, progress=draw)
    assert {"prepare", "baseline", "search", "test", "finish"} <= {stage for stage, _ in headlines}
    assert set(list(headlines.values())[:-1]) == {"No verdict yet: the run is going."}


def test_long_texts_and_lists_are_cut_and_the_page_says_so(server, open_report, tmp_path):
    def script(body):
        if body["model"] == "rewriter":
            return "<prompt>Say yes.</prompt>"
        return "yes" if "Say yes" in text_of(body) else f"{'w' * 9000} the end"

    server.script = script
    cases = [Case({"text": f"{number} {'x' * 9000}"}, "yes") for number in range(300)]
    page = open_report(scenes.run(server, "long", "Answer.", cases, [Exact()], 500).name)
    fixed = page.locator("#cases-fixed-panel")
    assert f"Showing the first {fixed.locator('.case').count()}." in fixed.inner_text()
    answer = fixed.locator(".text").first.text_content()
    assert "[7,008 characters left out]" in answer and answer.endswith("the end")
    assert (tmp_path / "report.html").stat().st_size < 1_000_000


def test_a_long_search_lists_the_start_the_winner_and_the_latest(server, open_report):
    name = scenes.number(server, calls=120).name

    async def lengthen(store):
        record = Runs(store).get(name)
        history = History(store, record.id, Runs(store).cases(record)["train"])
        for number in range(300):
            prompts = {"main": Prompt("main", f"{number} {'Long. ' * 2000}")}
            child = Candidate(prompts, (record.result["winner"],), "rewrite", generation=number)
            await history.add(child, calls=60, status="rejected")
        return len(history.candidates)

    with Store() as store:
        total = synchronous(lengthen)(store)
    page = open_report(name)
    assert f"Showing 200 of {total}" in page.locator("#iterations header").inner_text()
    assert page.locator(f"#iteration-0, .iteration.winner, #iteration-{total - 1}").count() == 3
    assert page.locator(".iteration").last.text_content().count("the rest is left out") == 1
    assert len(page.content()) < 1_500_000


def test_the_colours_follow_the_readers_scheme(server, open_report):
    page, grounds = open_report(scenes.number(server, calls=60).name), []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        ground = page.evaluate("getComputedStyle(document.body).backgroundColor")
        grounds.append(int(re.findall(r"\d+", ground)[0]))
    assert grounds[0] > 200 > 50 > grounds[1]


def test_a_conversation_is_shown_turn_by_turn_with_its_image(server, open_report):
    def case(number):
        asked = [{"type": "text", "text": "And <b>this</b>?"}, image(data_url(png(4 * number)))]
        turns = [user("Name the shades."), assistant("Send them."), user(asked)]
        return Case({"messages": turns}, ("dark", "light")[number > 29])

    server.script = lambda body: "dark" if len(body["messages"]) > 4 else "Hmm."
    scenes.run(server, "shades", "Help.", [*map(case, range(60))], None, 120, strategy="demos")
    page = open_report("shades")
    first = page.locator("details.case").first
    first.locator("summary").first.click()
    assert first.locator(".facts dt").all_inner_texts()[:3] == ["user", "assistant", "user"]
    assert "And <b>this</b>?" in first.locator(".gist").inner_text()
    for shown in (first.locator("img").first, page.locator(".demos img:visible").first):
        shown.scroll_into_view_if_needed()
        assert shown.evaluate("async image => (await image.decode(), image.naturalWidth)") == 16


def test_a_file_lists_every_wrong_case_or_says_where_the_rest_are(server, open_report, monkeypatch):
    name = scenes.hard(server).name
    wrong = [each for each in scenes.outcomes(name).values() if each.grade.value < 1]
    panel = open_report(name).locator("#cases-wrong-panel")
    rows = panel.locator(".case, .brief tr:has(td)").all_text_contents()
    assert len(rows) == len(wrong) > 50
    for each in wrong:
        assert any(each.rollout.case.text in row and each.grade.feedback in row for row in rows)

    monkeypatch.setattr("burnish.report.case_rows._MOST_BRIEF_CHARACTERS", 1000)
    panel = open_report(name).locator("#cases-wrong-panel")
    left = len(wrong) - panel.locator(".case, .brief tr:has(td)").count()
    assert f"The other {left} are in the dashboard" in panel.inner_text()


def test_one_click_selects_the_winner_with_its_demos_uncut(server, open_report):
    demos = scenes.demos(server).prompts["main"].demos
    page = open_report("demos")
    page.get_by_text("The whole prompt").click()
    page.locator(".copyable .text").click()
    selected = page.evaluate("getSelection().toString()")
    assert demos and selected.startswith("Say <b>odd</b>")
    assert all(f"{each.inputs['text']}\n\nAssistant:\n{each.output}" in selected for each in demos)
