import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from burnish.data import Reading, read_table
from burnish.data.sheets import read_delimited
from burnish.errors import InputError

ROWS = [
    ["Charged twice, why?", "billing"],
    ['The 5" screen is "broken"', "NA"],
    ["Café order; two\nlines", "007"],
    ["Nothing to add", "None"],
    ["Wrong invoice", "billing"],
    ["Not for us", "NA"],
]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\r\n"} | dialect).writerows(rows)
    return text.getvalue()


def as_dicts(header, rows):
    return [dict(zip(header, row, strict=True)) for row in rows]


SAME_CONTENT = {
    "semicolons": lambda rows: as_csv(rows, delimiter=";"),
    "tabs": lambda rows: as_csv(rows, delimiter="\t"),
    "pipes": lambda rows: as_csv(rows, delimiter="|"),
    "all quoted": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL),
    "old Mac line ends": lambda rows: as_csv(rows).replace("\r\n", "\r"),
    "no last line end": lambda rows: as_csv(rows).rstrip(),
    "UTF-8 mark": lambda rows: as_csv(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: as_csv(rows, delimiter="\t").encode("utf-16"),
    "UTF-32": lambda rows: as_csv(rows).encode("utf-32"),
    "Excel's hint": lambda rows: "sep=;\r\n" + as_csv(rows, delimiter=";"),
}
NOTED = {
    "Windows-1252": lambda rows: as_csv(rows).encode("cp1252"),
    "title on line 1": lambda rows: "Support tickets\n\n" + as_csv(rows),
    "'Support tickets'": lambda rows: as_csv([["Support tickets", ""], *rows]),
    "'Tickets March'": lambda rows: "Tickets, March\n" + as_csv(rows),
    "lines 1 and 2": lambda rows: "Exported:,2026-03-01\nBy:,Support\n\n" + as_csv(rows),
    "'# From": lambda rows: "# From the desk, unchecked\n" + as_csv(rows),
    "3 empty rows": lambda rows: as_csv([*rows[:2], [], *rows[2:], ["", ""], [" "]]),
    "2 columns with no name": lambda rows: as_csv([*row, "", ""] for row in rows),
    "repeat of the header": lambda rows: as_csv(rows[:3]) + "\ufeff" + as_csv(rows[:1] + rows[3:]),
    "code fence": lambda rows: f"```csv\n{as_csv(rows)}```\n",
    "spaces that pad": lambda rows: as_csv([text, f" {label}"] for text, label in rows),
}
HEADERS = [["text", "label"], ["complaint", "queue"]]


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("form", SAME_CONTENT)
def test_a_file_saved_another_way_gives_the_same_rows(save, form, header):
    assert read_table(save(SAME_CONTENT[form]([header, *ROWS]))).rows == as_dicts(header, ROWS)


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("note", NOTED)
def test_whatever_is_skipped_or_changed_is_noted(save, note, header):
    table = read_table(save(NOTED[note]([header, *ROWS])))
    assert table.rows == as_dicts(header, ROWS)
    assert note in " ".join(table.notes)


def test_a_clean_file_has_no_notes(save):
    assert read_table(save(as_csv([HEADERS[0], *ROWS]))).notes == []


CELLS = st.text(alphabet='ab ,;\t"\\\r\né', max_size=8).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_is_read_back(rows, separator):
    text = as_csv([HEADERS[0], *rows], delimiter=separator)
    assert read_delimited("a.csv", text, Reading()).rows == as_dicts(HEADERS[0], rows)


@pytest.mark.parametrize("text", ['"Never closed', '"Hello" she said', '"Say "hi" now"'])
def test_a_stray_quote_stays_text_and_swallows_no_row(save, text):
    table = read_table(save(f'text,label\n{text},a\nplain,b\n"x, y",c\n'))
    assert [row["text"] for row in table.rows] == [text, "plain", "x, y"]
    assert table.notes == ["Kept a stray quote as text on line 2."]


def test_two_stray_quotes_that_join_rows_are_pointed_out(save):
    table = read_table(save('text,label\n"Hello,a\nplain,b\nsize 5",c\nlast,d\n'))
    assert "line 2 holds lines that look like rows" in table.notes[0]


def test_backslash_escaped_quotes_are_read(save):
    table = read_table(save('text,label\n"Say \\"hi\\", now",a\n'))
    assert table.rows == [{"text": 'Say "hi", now', "label": "a"}]


def test_an_unquoted_comma_is_refused_by_its_line(save):
    with pytest.raises(InputError, match=r"line 4: there are more cells.*double quotes"):
        read_table(save('text,label\n"two\nlines",a\nwell, no,b\nfine,a\n'))


def test_a_short_row_is_kept_and_noted(save):
    table = read_table(save("text,label\none,a\ntwo\nthree,b\n"))
    assert table.rows[1] == {"text": "two", "label": ""}
    assert "missing on line 3" in table.notes[0]


def test_unnamed_and_repeated_columns_keep_their_data(save):
    table = read_table(save(",text,label,label\n0,one,a,b\n"))
    assert table.rows == [{"column_1": "0", "text": "one", "label": "a", "label_2": "b"}]


def test_a_list_whose_commas_are_quoted_has_no_notes(save):
    table = read_table(save(as_csv([["question"], ["Why?"], ["Tea, please"]])))
    assert ([row["question"] for row in table.rows], table.notes) == (["Why?", "Tea, please"], [])


def test_a_list_of_questions_keeps_its_commas(save):
    table = read_table(save("question\nWell, why?\nIf so, when?\nAnd then, who?\n"))
    assert table.rows[0] == {"question": "Well, why?"}


@pytest.mark.parametrize(
    "text",
    [as_csv(ROWS), "Hi,question\nWhy,question\nBye,other\n", "2+2,4\n3+5,8\n"],
    ids=["sentences", "a label that could be a name", "numbers"],
)
def test_a_file_with_no_header_is_refused_until_its_columns_are_named(save, text):
    with pytest.raises(InputError, match=r"no header.*--columns"):
        read_table(save(text))
    table = read_table(save(text), Reading(columns=("text", "label")))
    assert table.rows == as_dicts(HEADERS[0], csv.reader(io.StringIO(text)))


def test_header_row_settles_a_header_that_looks_like_data(save):
    path = save("Survey\nWhat went wrong?,Who should fix it?\nLate,shipping\n")
    with pytest.raises(InputError, match="--header-row 2"):
        read_table(path)
    assert read_table(path, Reading(header_row=2)).columns[0] == "What went wrong?"


def test_two_separators_that_fit_equally_need_the_flag(save):
    path = save("a,b;c\n1,2;3\n")
    with pytest.raises(InputError, match="--separator"):
        read_table(path)
    assert read_table(path, Reading(separator=";")).rows == [{"a,b": "1,2", "c": "3"}]


def test_a_named_encoding_is_used(save):
    rows = [["天気はどう", "天気"]]
    path = save(as_csv([HEADERS[0], *rows]).encode("shift_jis"))
    assert read_table(path, Reading(encoding="shift_jis")).rows == as_dicts(HEADERS[0], rows)


MIXED = "text,label\nCafé,é\n".encode() + b"caf\xe9,b\n"


def test_a_file_that_is_only_partly_utf_8_is_noted(save):
    assert "read as Windows-1252" in read_table(save(MIXED)).notes[0]


def test_utf_16_with_no_mark_is_read_once_it_is_named(save):
    path = save("text,label\na,b\n".encode("utf-16-le"))
    with pytest.raises(InputError, match=r"NUL characters.*--encoding utf-16-le"):
        read_table(path)
    assert read_table(path, Reading(encoding="utf-16-le")).rows == [{"text": "a", "label": "b"}]


@pytest.mark.parametrize(
    ("content", "reading", "message"),
    [
        (MIXED, Reading(encoding="utf-8"), "line 3.*--encoding"),
        (b"text,label\n\x81\x8d,b\n", Reading(), "neither Unicode nor.*--encoding"),
        ("text,label\na,b\n", Reading(encoding="undefined"), "no encoding 'undefined'"),
        ("text,label\na,b\n", Reading(encoding="klingon"), "no encoding 'klingon'"),
        ("text,label\na,b\n", Reading(separator="::"), "one character"),
        ("text,label\na,b\n", Reading(header_row=9), "nothing on line 9"),
        ("text,label\n", Reading(), "no rows"),
        ("", Reading(), "no rows"),
    ],
)
def test_an_unreadable_file_is_refused_with_the_cause(save, content, reading, message):
    with pytest.raises(InputError, match=message):
        read_table(save(content), reading)


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="cannot be read"):
        read_table(tmp_path)
