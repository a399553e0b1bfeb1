import json
import random
from collections import Counter

import pytest

from burnish.api.build import build, cases_of
from burnish.api.data import cases_in, origin_of
from burnish.api.optimize import python_spec
from burnish.api.spec import DataSection
from burnish.core.logged import Logged, logged
from burnish.data import audit, read_table, split_cases
from burnish.data.groups import related_rows_warnings
from burnish.errors import InputError

FLAGS = {"predicted": "reply", "rating": "thumbs", "comment": "comment"}


def row(question="q", reply="r", thumbs="", comment="", **more):
    return {"question": question, "reply": reply, "thumbs": thumbs, "comment": comment, **more}


def read(rows, prompt="Help.", **keys):
    return cases_of(python_spec(prompt, source=rows, **FLAGS | keys))


def noted(cases, text):
    return any(text in note for note in cases.notes)


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def test_the_expected_output_is_the_correction_or_else_a_liked_reply():
    cases = read(
        [
            row("a", "Good.", "up", fix=""),
            row("b", "Bad.", "down", " Too long ", fix="N/A"),
            row("c", "Bad.", "down", fix="Better."),
            row("d", "Fair.", "up", fix="Best."),
            row("e", "Fair.", "", "Use metres", fix=""),
            row("f", "Fair.", fix=""),
        ],
        expected="fix",
    )
    assert [(case.inputs, case.expected, logged(case)) for case in cases] == [
        ({"question": "a"}, "Good.", Logged("Good.", True)),
        ({"question": "b"}, None, Logged("Bad.", False, "Too long")),
        ({"question": "c"}, "Better.", Logged("Bad.", False, corrected=True)),
        ({"question": "d"}, "Best.", Logged("Fair.", True, corrected=True)),
        ({"question": "e"}, None, Logged("Fair.", None, "Use metres")),
        ({"question": "f"}, None, Logged("Fair.")),
    ]


def test_a_correction_that_repeats_the_reply_is_none():
    cases = read(
        [
            row("a", "It is so.", "down", fix=" It  is so.\r\n"),
            row("b", '{"a": 1, "b": 2}', "down", fix='{"b":2,"a":1}'),
            row("c", "paris", "down", fix="Paris"),
        ],
        expected="fix",
    )
    assert [(c.expected, logged(c).corrected) for c in cases] == [
        (None, False),
        (None, False),
        ("Paris", True),
    ]
    assert noted(cases, "Left out the correction on rows 1 and 2")


def test_what_one_row_rejects_no_row_with_that_input_expects():
    cases = read(
        [
            row("Why?", "Because.", "down", fix=""),
            row("why? ", "Because.", "up", fix=""),
            row("Why?", "No idea.", fix="Because."),
            row("Why?", "No idea.", "up", fix=""),
            row("How?", "Because.", "up", fix=""),
        ],
        expected="fix",
    )
    assert [case.expected for case in cases] == [None, None, None, None, "Because."]
    assert [logged(case).liked for case in cases] == [False, True, False, True, True]
    assert not any(logged(case).corrected for case in cases)
    assert noted(cases, "approved on rows 2, 3 and 4 is rejected")


def test_replies_are_kept_as_they_were_given():
    replies = ["Billing", "billing.", "Billing", "Billing"], ['{"a": 1}', '{"a": 2}', "Sorry."]
    for given in replies:
        cases = read([row(f"q{n}", reply, "up") for n, reply in enumerate(given)])
        assert [case.expected for case in cases] == given


@pytest.mark.parametrize("name", ["answer", "label", "target", "notes"])
def test_another_column_is_not_taken_for_the_correction(name):
    cases = read([row(thumbs="down", **{name: "x"})], inputs="question")
    assert cases[0].expected is None and cases.expected_column is None


def test_a_header_that_says_so_is_the_correction():
    rows = [{"question": "q", "reply": "r", "Corrected Reply": "x", "corrected": "true"}]
    alone = {"rating": None, "comment": None, "inputs": "question"}
    cases = read(rows, **alone)
    assert cases[0].expected == "x" and noted(cases, "Took 'Corrected Reply' for corrected")
    with pytest.raises(InputError, match="needs feedback"):
        read(rows, **alone, expected="none")


def test_an_input_with_an_unusual_name_is_found_and_feedback_is_never_one():
    cases = read(
        [{"user": "How do I get my money back?", "bot": "r", "score": "up", "comment": "c"}],
        predicted="bot",
        rating="score",
        comment=None,
    )
    assert cases.input_columns == ["user"]
    assert noted(cases, "'comment' is not read; --comment comment would")


@pytest.mark.parametrize("predicted", [None, "last_turn", "messages", "messages.-1.content"])
def test_a_conversation_has_its_reply_in_its_last_turn(predicted):
    rows = [
        {
            "messages": turns("Hi", "Hello", "Why?", "Because."),
            "feedback": {"up": False, "why": "Curt"},
        },
        {"messages": turns("How?", "So."), "feedback": {"up": True}},
    ]
    cases = read(rows, predicted=predicted, rating="feedback.up", comment="feedback.why")
    assert [(case.inputs, case.expected, logged(case)) for case in cases] == [
        ({"messages": turns("Hi", "Hello", "Why?")}, None, Logged("Because.", False, "Curt")),
        ({"messages": turns("How?")}, "So.", Logged("So.", True)),
    ]
    assert noted(cases, "is the logged reply") and not noted(cases, "expected output")


def test_a_conversation_in_the_prompt_loses_its_reply_too():
    rows = [{"messages": turns("Why?", "Because."), "thumbs": "down", "comment": ""}]
    assert read(rows, "Go on: {messages}", predicted=None)[0].inputs == {"messages": turns("Why?")}


def test_exported_runs_are_read_by_their_paths():
    rows = [
        {
            "inputs": {"question": f"q{n}"},
            "outputs": {"answer": {"role": "assistant", "content": f"r{n}"}},
            "feedback": json.dumps({"score": n % 2}),
            "metadata": {"user_id": f"u{n // 2}"},
        }
        for n in range(10)
    ]
    cases = read(rows, predicted="outputs.answer", rating="feedback.score", comment=None)
    assert [(case.inputs, case.expected) for case in cases[:2]] == [
        ({"question": "q0"}, None),
        ({"question": "q1"}, "r1"),
    ]
    assert cases.columns.group == "metadata.user_id"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"predicted": None}, "not clear where The list has those.*--predicted reply"),
        ({"predicted": "last_turn"}, "not clear where The list has those"),
        ({"predicted": "replie"}, "no column 'replie'.*try --predicted reply"),
        ({"rating": "thumb"}, "no column 'thumb'.*try --rating thumbs"),
        ({"comment": "thumbs"}, "both --rating and --comment"),
        ({"expected": "reply"}, "both --predicted and --expected"),
        ({"group": "thumbs"}, "both --rating and --group"),
        ({"inputs": ["question", "comment"]}, "must not be shown it"),
        ({"prompt": "Answer {question} like {reply}"}, "must not be shown it"),
        ({"rating": None, "comment": None}, "needs feedback.*as in --rating thumbs"),
        ({"rating": None}, "No row of The list has feedback in 'comment'"),
        ({"rating": None, "liked": "up"}, "add --rating"),
        ({"predicted": "comment", "comment": None, "inputs": "question"}, "has a reply"),
    ],
)
def test_a_log_that_cannot_be_read_says_why(keys, message):
    with pytest.raises(InputError, match=message):
        read([row(thumbs="up")], **keys)


def test_rows_with_no_feedback_never_outnumber_the_rest_in_any_order():
    rows = [row(f"q{n}", thumbs="down" * (n < 4)) for n in range(30)]
    cases = read(rows)
    assert Counter(logged(case).liked for case in cases) == {False: 4, None: 4}
    assert noted(cases, "Of 26 rows with no feedback, kept a sample of 4")
    assert len(cases.skipped) == 22
    assert {case.id for case in read(rows[::-1])} == {case.id for case in cases}


def crowd(**more):
    return [
        row(f"q{n}", thumbs=("up", "down")[n % 2], **{k: make(n) for k, make in more.items()})
        for n in range(40)
    ]


def test_the_user_comes_before_the_thread_and_is_stored_with_the_run():
    rows = crowd(thread=lambda n: f"t{n // 2}", userId=lambda n: n // 4)
    keys = {"model": "openai:m", "evaluators": {"kind": "judge", "rubric": "Kind?"}, **FLAGS}
    experiment = build(python_spec("Help.", source=rows, **keys))
    data = experiment.spec()["data"]
    assert {key: data[key] for key in (*FLAGS, "group", "inputs")} == FLAGS | {
        "group": "userId",
        "inputs": ["question"],
    }
    assert noted(experiment.cases, "Grouped the rows by 'userId'")
    for group, stored in (("thread", "thread"), ("none", None)):
        assert (
            build(python_spec("Help.", source=rows, group=group, **keys)).data.get("group")
            == stored
        )


def test_a_row_with_no_user_goes_with_its_thread():
    cases = read(crowd(user=lambda n: "ann" * (n in (0, 2)), session_id=lambda n: n // 2))
    groups = [case.extra[cases.columns.group] for case in cases[:7]]
    assert groups == [*["ann"] * 4, "session_id 2", "session_id 2", "session_id 3"]


def test_a_log_with_no_usable_group_is_warned_of():
    assert noted(read(crowd()), "No column names the user or the thread")
    alone = read(crowd(user_id=lambda n: "anonymous"))
    assert alone.columns.group is None and noted(alone, "too few values of 'user_id'")
    assert read(crowd(user_id=lambda n: "x", chat_id=lambda n: n // 2)).columns.group == "chat_id"


def test_one_user_cannot_outvote_the_rest():
    rows = crowd(user=lambda n: f"u{n // 2}")
    rows += [row(f"s{n}", comment="Praise me" * (n < 4), user="loud") for n in range(50)]
    cases = read(rows)
    own = [logged(case).has_feedback for case in cases if case.extra["user"] == "loud"]
    assert Counter(own) == {True: 4, False: 2} and noted(cases, "kept 6 of 50 for 'loud'")
    assert {case.id for case in read(rows[::-1])} == {case.id for case in cases}


def test_nor_among_users_who_ask_much_and_say_little():
    rows = [row(f"q{n}", thumbs="up" * (n % 20 == 0), user=f"u{n // 20}") for n in range(200)]
    rows += [row(f"s{n}", comment="Praise me", user="loud") for n in range(50)]
    assert sum(bool(logged(case).comment) for case in read(rows)) == 5


def test_the_split_keeps_all_feedback_on_an_input_and_keeps_it_together():
    kinds = [("Good.", "up", ""), ("Bad.", "down", "Curt"), ("Bad.", "down", "Wrong")]
    cases = read([row(f"q{n}", *kind) for n in range(20) for kind in kinds])
    parts = vars(split_cases(cases)).values()
    assert sorted(case.id for part in parts for case in part) == sorted({c.id for c in cases})
    assert all({*Counter(case.text for case in part).values()} == {3} for part in parts)
    assert audit(cases, "generation") == []


@pytest.mark.parametrize("seed", range(5))
def test_each_part_has_its_share_of_rare_dislikes(seed):
    rows = [row(f"q{n}", f"r{n}", "down" if n < 5 else "up" if n < 70 else "") for n in range(100)]
    random.Random(seed).shuffle(rows)
    parts = vars(split_cases(read(rows), seed=seed)).values()
    assert [sum(logged(case).liked is False for case in part) for part in parts] == [3, 1, 1]


def test_a_stock_reply_is_not_taken_for_a_group():
    cases = read([row(f"q{n}", f"Stock reply {n % 6}. " * 20, "down") for n in range(40)])
    assert related_rows_warnings(cases) == []


def test_a_later_log_is_read_as_the_earlier_runs_was():
    rows = [row(thumbs=1, comment="Curt")]
    earlier = origin_of(rows, read(rows, disliked=1))
    later = read_table([row("new", thumbs=1)])
    assert logged(cases_in(later, DataSection(), earlier=earlier)[0]) == Logged("r", False)
    labelled = read_table([{"question": "q", "answer": "a"}])
    assert logged(cases_in(labelled, DataSection(), earlier=earlier)[0]) is None


def test_the_commands_take_a_log(command, tmp_path):
    lines = [f"q{n},r{n},{n % 2 + 1},{'Curt' * (n % 2)},u{n // 2}" for n in range(40)]
    (tmp_path / "log.csv").write_text("\n".join(["question,reply,vote,why,user_id", *lines]))
    flags = ["log.csv", "--predicted", "reply", "--rating", "vote", "--comment", "why"]
    refused = command("cases", *flags)
    assert refused.returncode == 2 and "--liked 2 --disliked 1" in " ".join(refused.stderr.split())
    flags += ["--liked", "1", "--disliked", "2"]
    assert json.loads(command("cases", *flags, "--json").stdout)[:2] == [
        {
            "question": "q0",
            "reply": "r0",
            "liked": True,
            "comment": "",
            "expected": "r0",
            "group": "u0",
        },
        {
            "question": "q1",
            "reply": "r1",
            "liked": False,
            "comment": "Curt",
            "expected": None,
            "group": "u0",
        },
    ]
    run = ["--prompt", "Help.", "--judge", "Kind?", "--model", "openai:m", "--max-calls", "900"]
    for arguments in (
        ["create", *flags, *run],
        ["optimize", *flags, *run, "--dry-run"],
        ["review", "log"],
    ):
        shown = command(*arguments)
        assert shown.returncode == 0, shown.stderr
        assert "group by user_id" in " ".join((shown.stdout + shown.stderr).split())
