import asyncio
import json
from typing import Literal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from burnish.core import Case, Rollout
from burnish.errors import InputError
from burnish.evals import Structured
from burnish.evals.scorecard import Scorecard
from tests.support.server import text_of


class Line(BaseModel):
    item: str
    count: int


class Order(BaseModel):
    customer: str
    status: Literal["open", "paid"]
    total: float | None = None
    lines: list[Line] = []
    replaces: "Order | None" = None


ORDER = {"customer": "ann lee", "status": "open"}
STRING, STRINGS = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
MIXED = {"anyOf": [STRING, {"type": "integer"}]}


def having(field):
    return {"type": "object", "properties": {"x": field}}


@pytest.mark.parametrize(
    ("field", "override", "expected", "output", "value"),
    [
        (STRING, {}, "a b", "a c", 0.5),
        (STRING, "exact", "a b", "a c", 0),
        (STRING, "contains", "a b", "x A B y", 1),
        (STRING, {}, "10", 10, 0),
        ({"enum": ["a b", "a c"]}, {}, "a b", "a c", 0),
        ({"type": "boolean"}, {}, True, 1, 0),
        ({"type": "integer"}, {}, 3, 3.0, 1),
        ({"type": "number"}, {}, 0.3, 0.1 + 0.2, 1),
        ({"type": "number"}, "exact", 0.3, 0.1 + 0.2, 0),
        ({"type": "number"}, {}, 100, 101, 0),
        ({"type": "number"}, {"tolerance": 0.02}, 100, 101, 1),
        ({"type": ["string", "null"]}, {}, "a b", "a c", 0.5),
        ({"type": ["string", "null"]}, {}, None, "a", 0),
        ({"allOf": [having(STRING), {"required": ["x"]}]}, {}, {"x": "a b"}, {"x": "a c"}, 0.5),
        ({"type": "object"}, {}, {"p": 1, "q": "a"}, {"p": 1, "r": "a"}, 1 / 3),
        (STRINGS, {}, ["a b", "c"], ["c", "a x"], 0.75),
        (STRINGS, {}, ["a", "b"], ["a"], 2 / 3),
        (STRINGS, {}, ["a"], ["a", "a"], 2 / 3),
        (STRINGS, {}, ["a"], [], 0),
        (STRINGS, {}, ["a"], "a", 0),
        (STRINGS, "array_exact", ["a b", "c"], ["c", "a x"], 0.5),
    ],
)
async def test_a_field_is_compared_by_its_type(
    grade, words, field, override, expected, output, value
):
    evaluator = Structured(having(field), fields={"x": override}, embeddings=words)
    score = await grade(evaluator, json.dumps({"x": output}), {"x": expected})
    assert score.value == pytest.approx(value)


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ('Sure {name} [1]:\n```json\n{"x": "}"}\n```\nAlso {"y": 1}', 1),
        ('I would say {"x": "}"}.', 1),
        ({"x": "}"}, 1),
        ('{"wrapper": {"x": "}"}, "cut', 0),
        ("{'x': '}'}", 0),
        ("[" * 5000, 0),
    ],
    ids=range(6),
)
async def test_json_is_found_in_prose_or_a_fence_and_never_repaired(grade, reply, value):
    score = await grade(Structured(strings="exact"), reply, '{"x": "}"}')
    assert (score.value, score.details.get("invalid_json", False)) == (value, not value)


async def test_nested_overrides_weigh_and_leave_out_fields(grade):
    fields = {"status": {"weight": 2}, "lines.count": {"include": False}}
    expected = ORDER | {"lines": [{"item": "pen", "count": 1}, {"item": "ink", "count": 2}]}
    output = expected | {"status": "paid", "lines": [{"item": "ink"}, {"item": "pen"}]}
    score = await grade(Structured(Order, fields=fields, strings="exact"), output, expected)
    assert score.value == 0.5
    assert score.feedback == 'status: expected "open", got "paid"'


async def test_a_schema_may_refer_to_itself_and_come_from_a_file(grade, tmp_path):
    (path := tmp_path / "order.json").write_text(json.dumps(Order.model_json_schema()))
    output = ORDER | {"replaces": ORDER | {"status": "paid"}}
    score = await grade(Structured(path, strings="exact"), output, ORDER | {"replaces": ORDER})
    assert score.value == pytest.approx(2.5 / 3)


async def test_optional_fields_that_both_leave_out_earn_nothing(grade):
    schema = {"properties": dict.fromkeys("abcd", STRING)}
    assert (await grade(Structured(schema, strings="exact"), {"b": None}, {"a": "1"})).value == 0


async def test_the_best_of_several_references_counts(grade):
    references = [ORDER | {"status": "paid"}, ORDER]
    assert (await grade(Structured(Order, strings="exact"), ORDER, references)).value == 1


async def test_invalid_json_missing_fields_and_wrong_values_are_counted_apart():
    case = Case({}, ORDER)
    scorecard = Scorecard([Structured(Order, strings="exact")], [case])
    outputs = ["no", {"customer": "ann lee"}, ORDER | {"status": "paid"}, ORDER]
    grades = [await scorecard.grade(Rollout(case, output), None) for output in outputs]
    metrics = scorecard.metrics(grades)
    assert [grade.value for grade in grades] == [0, 0.5, 0.5, 1]
    assert [metrics[k] for k in ("invalid_json", "missing_required", "wrong_values")] == [1, 1, 1]
    assert metrics["fields"] == {"customer": 0.75, "status": 0.25}


async def test_a_judge_is_asked_only_about_paired_values_that_differ(grade, server):
    server.script = lambda body: "Score: 4"
    fields = {"lines.item": {"method": "judge", "judge_instructions": "Brands do not matter."}}
    lines = [{"item": item, "count": n} for n, item in enumerate(["pen", "ink", "pad"])]
    output = ORDER | {"lines": [lines[2], {"item": "biro", "count": 0}, lines[1]]}
    evaluator = Structured(Order, fields=fields, strings="exact")
    score = await grade(evaluator, output, ORDER | {"lines": lines})
    assert score.details["fields"]["lines.item"] == pytest.approx(2.75 / 3)
    (request,) = map(text_of, server.requests)
    assert all(part in request for part in ("same thing", "Brands do not matter.", "pen", "biro"))


@pytest.mark.parametrize(("length", "calls"), [(50, 1), (51, 0)])
async def test_a_long_array_is_flagged_and_not_judged(grade, server, words, length, calls):
    server.script = lambda body: "Score: 1"
    evaluator = Structured(having(STRINGS), fields={"x": "array_judge"}, embeddings=words)
    items = [f"word{n}" for n in range(length)]
    score = await grade(evaluator, {"x": [*items[1:], "other"]}, {"x": items})
    assert (len(server.requests), len(score.details["flags"])) == (calls, 1 - calls)
    assert score.value == pytest.approx(0 if calls else 50 / 51)


async def test_an_unreadable_judge_leaves_the_case_unscored(grade):
    evaluator = Structured(having(MIXED), fields={"x": "judge"})
    assert (await grade(evaluator, {"x": "one"}, {"x": 1})).value is None


@pytest.mark.parametrize(
    ("schema", "fields", "message"),
    [
        (having(MIXED), {}, "'x' mixes types.*judge"),
        (having({"type": "integer"}), {"x": "contains"}, "does not fit"),
        (Order, {"lines.cuont": "exact"}, "no field 'lines.cuont'.*'lines.count'"),
        (Order, {"status": {"wieght": 2}}, "no setting 'wieght'"),
        (having({"$ref": "other.json"}), {}, "fetches no other schemas"),
        ({"$ref": "#"}, {}, "back to itself"),
        ({"type": "strng"}, {}, "not valid JSON Schema"),
        ({"customer": "string"}, {}, "states no type"),
        ("absent.json", {}, "cannot be read"),
    ],
)
def test_an_unusable_set_up_is_explained(schema, fields, message):
    with pytest.raises(InputError, match=message):
        Structured(schema, fields=fields)


async def test_a_misfit_method_is_no_error_while_its_field_is_left_out(grade):
    schema = {"properties": {"x": MIXED, "y": {"type": "integer"}}}
    evaluator = Structured(schema, fields={"x": {"method": "contains", "include": False}})
    assert (await grade(evaluator, {"x": 1, "y": 2}, {"x": "a", "y": 2})).value == 1


async def test_an_outside_reference_is_no_error_while_its_field_is_left_out(grade):
    schema = {"properties": {"x": {"$ref": "other.json"}, "y": {"type": "integer"}}}
    evaluator = Structured(schema, fields={"x": {"include": False}})
    assert (await grade(evaluator, {"y": 2}, {"x": "a", "y": 2})).value == 1


def test_expected_outputs_that_break_the_schema_are_reported():
    cases = [Case({}, ORDER), Case({}, ORDER | {"status": "lost"})]
    (warning,) = Scorecard([Structured(Order, strings="exact")], cases).warnings
    assert "1 of 2" in warning
    assert "status" in warning


LEAVES = (
    st.none() | st.booleans() | st.integers(0, 3) | st.floats(0, 1) | st.text("ab ", max_size=5)
)
KEYS = st.sampled_from("pqr")
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner), max_leaves=12
)
OBJECTS = st.dictionaries(KEYS, VALUES | st.lists(VALUES, max_size=4))


def shuffled(value, chance):
    if isinstance(value, list):
        return [shuffled(item, chance) for item in chance.sample(value, len(value))]
    if isinstance(value, dict):
        return {key: shuffled(value[key], chance) for key in reversed(value)}
    return value


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(expected=OBJECTS, other=OBJECTS, chance=st.randoms())
def test_identity_is_one_order_is_nothing_and_scores_stay_in_range(words, expected, other, chance):
    case = Case({}, expected)
    scorecard = Scorecard([Structured(embeddings=words)], [case, Case({}, other)])

    def score(output):
        return asyncio.run(scorecard.grade(Rollout(case, json.dumps(output)), None)).value

    assert score(expected) == score(shuffled(expected, chance)) == 1
    assert 0 <= score(other) <= 1
    assert score(shuffled(other, chance)) == pytest.approx(score(other))


@pytest.mark.parametrize(
    ("output", "count"),
    [(None, 0), ([], 0), (ORDER, 0), (ORDER | {"lines": [{"item": "pen", "count": 1}]}, 0.5)],
)
async def test_fields_inside_a_part_that_never_came_score_nothing(grade, output, count):
    lines = [{"item": "pen", "count": 1}, {"item": "ink", "count": 2}]
    score = await grade(Structured(Order, strings="exact"), output, ORDER | {"lines": lines})
    assert score.details["fields"]["lines.count"] == count
    assert score.details.get("invalid_json", False) == (output is None)


async def test_a_number_too_large_for_a_float_is_wrong_and_not_unscored(grade):
    assert (await grade(Structured(), {"x": 10**400}, {"x": 1.5})).value == 0


async def test_a_footnote_is_not_taken_for_the_array(grade):
    assert (await grade(Structured(STRINGS, strings="exact"), '["a"], see [1]', ["a"])).value == 1


def test_a_schema_is_found_inside_a_response_format_or_a_tool():
    schema = having(STRING)
    for wrapped in (
        {"type": "json_schema", "json_schema": {"name": "x", "strict": True, "schema": schema}},
        {"type": "function", "function": {"name": "x", "parameters": schema}},
    ):
        assert Structured(wrapped).schema == schema


def test_a_flat_schema_is_described_in_words_and_any_other_is_shown():
    class Booking(BaseModel):
        city: str | None
        meal: Literal["lunch", "dinner"]
        guests: list[str] = []

    assert Structured(Booking).describe_answer() == (
        'The answer is one JSON object with these keys: "city" (string or null), '
        '"meal" ("lunch" or "dinner"), "guests" (array of string; optional). '
        "Leave out optional keys that do not apply."
    )
    assert '"$defs"' in Structured(Order).describe_answer()
    assert '"format": "date"' in Structured(having(STRING | {"format": "date"})).describe_answer()
