import asyncio
import threading
from functools import partial

import numpy as np
import pytest

from burnish import Score
from burnish.errors import InputError
from burnish.evals import Function


async def asynchronous(output):
    return output == "out"


class Checker:
    async def __call__(self, output):
        return output == "out"


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a, b) == ("out", "exp"),
        lambda expected, output: (output, expected) == ("out", "exp"),
        lambda answer, *, inputs: (answer, inputs) == ("out", {"q": 1}),
        lambda output, gold, limit=3: (output, gold, limit) == ("out", "exp", 3),
        lambda case, rollout: rollout.case is case,
        lambda *both: both == ("out", "exp"),
        partial(lambda output, word: output == word, word="out"),
        asynchronous,
        Checker(),
    ],
)
async def test_parameters_are_filled_by_name_or_position(grade, function):
    assert (await grade(function, "out", "exp", {"q": 1})).value == 1


@pytest.mark.parametrize(
    ("result", "value"),
    [
        (True, 1),
        (np.bool_(False), 0),
        (5, 1),
        (np.float32(2), 0.25),
        ((3, "so"), 0.5),
        (None, None),
    ],
)
async def test_results_are_scaled(grade, result, value):
    assert (await grade(Function(lambda: result, scale=(1, 5)), "out")).value == value


async def test_own_feedback_is_kept(grade):
    assert await grade(lambda: (0.5, "Too long."), "out") == Score(0.5, "Too long.")
    assert await grade(lambda: Score(1, "Good.", {"a": 1}), "out") == Score(1, "Good.", {"a": 1})


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: 7, "scale="),
        (lambda: float("nan"), "nan"),
        (lambda: "good", "return a bool"),
    ],
)
async def test_its_own_fault_is_unscored_with_the_reason(grade, function, reason):
    score = await grade(function, "out")
    assert score.value is None
    assert reason in score.feedback


async def test_a_sync_function_does_not_block_the_loop(grade):
    meeting = threading.Barrier(2, timeout=20)
    scores = await asyncio.gather(*(grade(lambda: meeting.wait() >= 0, "out") for _ in range(2)))
    assert [score.value for score in scores] == [1, 1]


def test_a_parameter_that_cannot_be_filled_is_refused():
    with pytest.raises(InputError, match="'third'"):
        Function(lambda first, second, third: 1)


def test_the_spec_changes_with_the_code_and_its_settings_but_not_its_state():
    def longer_than(limit):
        calls = 0

        def check(output):
            nonlocal calls
            calls += 1
            return len(output) > limit

        return check

    used = longer_than(1)
    used("text")
    assert Function(used).spec() == Function(longer_than(1)).spec()
    assert Function(used).spec() != Function(longer_than(2)).spec()
    assert Function(lambda a: a > 1).spec() != Function(lambda a: a < 1).spec()
    assert Function(lambda a: a > 1).spec() != Function(lambda a: a > 2).spec()
