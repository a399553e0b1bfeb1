import datetime

import pytest

from burnish.data import Reading, read_table
from burnish.errors import InputError

ROWS = [["text", "label"], ["one", "007"], ["two", "NA"]]
READ = [{"text": "one", "label": "007"}, {"text": "two", "label": "NA"}]


def test_cells_are_read_as_the_text_that_they_show(workbook):
    values = [7, 0.1 + 0.2, True, datetime.datetime(2026, 3, 1), "007"]
    table = read_table(workbook(Data=[ROWS[0], *(["x", value] for value in values)]))
    assert [row["label"] for row in table.rows] == ["7", "0.3", "TRUE", "2026-03-01", "007"]


def test_a_title_and_a_margin_are_skipped_and_rows_keep_their_numbers(workbook):
    table = read_table(workbook(Data=[[], [None, "Tickets"], [], *([None, *row] for row in ROWS)]))
    assert (table.rows, table.places) == (READ, [5, 6])


def test_a_label_merged_down_a_column_belongs_to_each_row(workbook):
    table = read_table(workbook(lambda sheet: sheet.merge_cells("B2:B3"), Data=ROWS))
    assert [row["label"] for row in table.rows] == ["007", "007"]
    assert "merged" in table.notes[0]


def test_a_sheet_of_notes_is_passed_over(workbook):
    table = read_table(workbook(About=[["Exported in March"]], Data=ROWS))
    assert table.rows == READ
    assert "Read 'Data'" in table.notes[0]


def test_two_sheets_of_data_need_the_flag(workbook):
    path = workbook(March=ROWS[:2], April=ROWS)
    with pytest.raises(InputError, match=r"'March' and 'April'.*--sheet"):
        read_table(path)
    with pytest.raises(InputError, match="no sheet 'May'"):
        read_table(path, Reading(sheet="May"))
    assert read_table(path, Reading(sheet="April")).rows == READ


def test_a_damaged_workbook_is_refused(workbook, save):
    with pytest.raises(InputError, match="cannot be opened as a workbook"):
        read_table(save(workbook(Data=ROWS).read_bytes()[:900], "cut.xlsx"))


def test_one_far_off_cell_is_refused_before_it_fills_memory(workbook):
    with pytest.raises(InputError, match="1,048,576 rows and 16,384 columns"):
        read_table(workbook(lambda sheet: sheet.cell(1_048_576, 16_384, "x"), Data=ROWS))
