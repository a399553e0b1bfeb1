import csv

import pytest

from burnish.data import read_table, write_predictions
from burnish.errors import InputError


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    formulas, others = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1"], ["-1.5", "+3", "a=b"]
    write_predictions(tmp_path / "out.csv", [{"=name": text} for text in formulas + others])
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=name", *(f"'{text}" for text in formulas), *others]


@pytest.mark.parametrize("name", ["out.jsonl", "out.json"])
def test_json_keeps_every_value_as_it_is(tmp_path, name):
    rows = [{"output": "=é\n", "score": None, "expected": {"a": [1]}}] * 2
    write_predictions(tmp_path / "new" / name, rows)
    assert read_table(tmp_path / "new" / name).rows == rows


def test_a_path_that_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(InputError, match="must end in"):
        write_predictions(tmp_path / "out.xlsx", [])
    (tmp_path / "out.csv").mkdir()
    with pytest.raises(InputError, match="cannot be written"):
        write_predictions(tmp_path / "out.csv", [])
