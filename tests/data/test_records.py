import json

import numpy as np
import pandas as pd
import pytest

from burnish.data import read_table
from burnish.errors import InputError

ROWS = [{"text": "Café\u2028one", "label": "007"}, {"text": "two", "label": "NA"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
FORMS = {
    "lines": "\n".join(LINES),
    "Windows lines": "\ufeff" + "\r\n\r\n".join(LINES),
    "array": json.dumps(ROWS, indent=2),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped": json.dumps({"version": 1, "examples": ROWS}),
    "lists": json.dumps(pd.DataFrame(ROWS).to_dict("list")),
    "pandas": pd.DataFrame(ROWS).to_json(),
    "pandas split": pd.DataFrame(ROWS).to_json(orient="split"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_layout_of_json_gives_the_same_rows(save, form):
    assert read_table(save(FORMS[form], "a.json")).rows == ROWS


def test_json_is_recognised_under_another_extension(save):
    assert read_table(save(FORMS["lines"], "a.txt")).rows == ROWS


def test_a_single_line_of_jsonl_is_one_row(save):
    row = {"messages": [{"role": "user"}], "label": "a"}
    assert read_table(save(json.dumps(row), "a.jsonl")).rows == [row]


def test_a_missing_key_is_noted_by_line(save):
    table = read_table(save(f'{LINES[0]}\n\n{{"text": "two"}}', "a.jsonl"))
    assert table.rows[1] == {"text": "two", "label": None}
    assert "'label' is missing on line 3" in table.notes[0]


def test_half_an_emoji_is_replaced_so_that_it_can_be_sent(save):
    table = read_table(save(r'{"text": "\ud83d\ude00 cut \ud83d"}', "a.jsonl"))
    assert table.rows == [{"text": "😀 cut \ufffd"}]
    assert "line 1" in table.notes[0]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"text": "cut', "line 2.*not valid JSON"),
        ('{"text": "a", "text": "b"}', "line 2.*two values for the key 'text'"),
        ("[1, 2]", "line 2.*must be an object"),
    ],
)
def test_a_bad_line_is_refused_by_its_number(save, second, message):
    with pytest.raises(InputError, match=message):
        read_table(save(f"{LINES[0]}\n{second}\n", "a.jsonl"))


def test_a_dataframe_gives_plain_values():
    frame = pd.DataFrame(
        {"text": ["a", None], "n": pd.array([1, None], "Int64"), "v": [np.arange(2), np.nan]}
    )
    assert json.loads(json.dumps(read_table(frame).rows)) == [
        {"text": "a", "n": 1, "v": [0, 1]},
        {"text": None, "n": None, "v": None},
    ]


@pytest.mark.parametrize(
    "source", [42, {"text": "a"}, ["a"], [], pd.DataFrame([[1, 2]], columns=["a", "a"])]
)
def test_other_python_values_are_refused(source):
    with pytest.raises(InputError):
        read_table(source)
