import pytest

from burnish.core import Call, Reply
from burnish.errors import InputError
from burnish.evals import ToolSelection

WEATHER = {"name": "weather", "args": {"city": "Oslo", "days": 2}}
SEARCH = {"name": "search", "args": {}}


def calling(*uses):
    turns = [Reply("", tool_calls=[use]) for use in uses]
    return [Call("model", [], reply) for reply in [*turns, Reply("Done.")]]


@pytest.mark.parametrize(
    ("expected", "uses", "value"),
    [
        ("weather", [WEATHER], 1),
        ("weather", [SEARCH], 0),
        ("weather", [], 0),
        ("weather", [SEARCH, WEATHER], 0.5),
        (WEATHER, [{"name": "weather", "args": {"city": "oslo", "days": 2, "unit": "C"}}], 1),
        (WEATHER, [{"name": "weather", "args": {"city": "Oslo", "days": 3}}], 0.75),
        ('{"name": "weather", "arguments": "{\\"days\\": 2}"}', [WEATHER], 1),
        (["search", WEATHER], [WEATHER, SEARCH], 1),
        (["weather", WEATHER], [WEATHER], 0.5),
    ],
)
async def test_scores_the_tools_and_their_arguments(grade, expected, uses, value):
    assert (await grade(ToolSelection(), "Done.", expected, calls=calling(*uses))).value == value


async def test_other_tools_may_be_allowed_and_the_tool_may_have_its_own_column(grade):
    evaluator = ToolSelection(column="tool", args_column="args", allow_extra=True)
    extra = {"tool": "weather", "args": '{"city": "Bergen"}'}
    score = await grade(evaluator, "Done.", "Rain.", extra=extra, calls=calling(SEARCH, WEATHER))
    assert score.value == 0.5
    assert score.feedback.index("Bergen") < score.feedback.index("Oslo")


@pytest.mark.parametrize(("column", "expected"), [(None, {"city": 1}), (None, ""), ("tol", "a")])
async def test_unusable_expectations_are_refused(grade, column, expected):
    with pytest.raises(InputError):
        await grade(ToolSelection(column=column), "Done.", expected)
