import json

from tests.docs import surface

REMEDY = "run `python -m tests.docs.surface`"


def test_every_released_name_argument_and_flag_is_still_there():
    now = surface.surface()
    for name, parts in json.loads(surface.PINNED.read_text()).items():
        assert name in now
        assert set(parts) <= set(now[name]), name


def test_nothing_is_public_without_being_pinned():
    pinned = json.loads(surface.PINNED.read_text())
    for name, parts in surface.surface().items():
        assert set(parts) <= set(pinned.get(name, ())) and name in pinned, f"{name}: {REMEDY}"


def test_the_reference_is_up_to_date():
    written, _, generated = surface.REFERENCE.read_text().partition(f"{surface.MARK}\n\n")
    assert generated == surface.reference(), REMEDY
    for name, _ in surface.public():
        assert f"`{name.rpartition('.')[2]}" in written, name


def test_a_flag_takes_the_same_kind_of_value_in_every_command():
    values = {}
    for name, command in surface.commands():
        for flag in surface.flags(command):
            assert flag.is_flag or flag.metavar, (name, flag.opts)
            assert values.setdefault(flag.opts[0], flag.metavar) == flag.metavar, (name, flag.opts)
