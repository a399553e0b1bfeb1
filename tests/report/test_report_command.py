import pytest

from tests.report import scenes


@pytest.fixture
def name(server):
    return scenes.number(server, calls=60).name


def test_the_default_file_replaces_only_an_earlier_report(name, command, tmp_path):
    path = tmp_path / "number.html"
    assert [command("report", name).stdout for _ in range(2)] == [f"{path}\n"] * 2
    path.write_text("My own page.")
    refused = command("report", name)
    assert (refused.returncode, path.read_text()) == (2, "My own page.")
    assert "--out" in refused.stderr


def test_folders_are_made_and_a_bad_path_or_name_is_explained(name, command, tmp_path):
    assert command("report", name, "--out", "a/b/c.html").returncode == 0
    assert (tmp_path / "a/b/c.html").read_text("utf-8").startswith("<!doctype html>")
    for arguments, words in [
        ((name, "--out", "a"), "Cannot write a: Is a directory"),
        (("numbr",), "Did you mean 'number'?"),
    ]:
        done = command("report", *arguments)
        assert (done.returncode, words in done.stderr) == (2, True)
