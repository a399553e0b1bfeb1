import openpyxl
import pytest


@pytest.fixture
def save(tmp_path):
    def write(content, name="tickets.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def workbook(tmp_path):
    """`workbook(Data=rows, edit=...)` saves an xlsx file with a sheet for each name."""

    def write(edit=lambda sheet: None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        edit(book.worksheets[0])
        book.save(tmp_path / "tickets.xlsx")
        return tmp_path / "tickets.xlsx"

    return write
