import pytest

from burnish.core import Case
from burnish.prompts.private import PrivateDetails


def details(rows, named=(), public=()):
    cases = [Case({"text": text}, None, {"user": u, "n": n}) for n, (u, text) in enumerate(rows)]
    return PrivateDetails(cases, lambda case: case.extra["user"] or case.id, named, public)


ROWS = [
    (1, "Ada Lovelace here, ada@example.com, call +44 20 7946 0000 about order AB-99120X."),
    (2, "Write to help@shop.example about the premium plan. See pans.example!"),
    (3, "The Premium Plan is at help@shop.example for 30 days. 夏目漱石です。Emmy Noether"),
]
PRIVATE = details(ROWS, ["夏目漱石", "Emmy Noether"])


@pytest.mark.parametrize(
    "leak",
    [
        "Greet Ada Lovelace.",
        "Send it to ADA@example.com.",
        "Dial 44-20-7946-0000.",
        "Order ab-99120x is late.",
        "Link to https://www.pans.example/buy always.",
        "私は夏目漱石です。",
        "Ask Noether.",
        "Ask EMMY NOETHER.",
        "Dial 020 7946 0000.",
    ],
)
def test_a_passage_with_one_users_detail_is_dropped_unless_the_owner_wrote_it(leak):
    assert PRIVATE.removed("Be kind.", f"Be kind.\n{leak}\nBe brief.") == "Be kind.\nBe brief."
    assert PRIVATE.removed(leak, f"{leak}\nBe brief.") == f"{leak}\nBe brief."


def test_what_several_users_share_and_ordinary_words_stay():
    text = "The Premium Plan lasts 30 days. Point to help@shop.example. Use 12345 as an example."
    assert PRIVATE.removed("", text) == text


@pytest.mark.parametrize(
    ("written", "leak"),
    [
        ("注文番号はAB123Xです", "注文AB123Xを確認します。"),
        ("電話は\uff10\uff13\uff11\uff12\uff13\uff14\uff15\uff16\uff17\uff18です", "03-1234-5678"),
        ("It is order 48213. 2 of them", "Order 48213 is late."),
        ("See shop.example/in/ada-l", "Link to https://shop.example/in/ada-l."),
        ("Siehe pfannen.de", "Empfiehl pfannen.de."),
        ("See https://pans.sh", "Link to www.pans.sh."),
        ("I was born on 03.04.1981", "Born 03.04.1981."),
        ("Ring 01.23.45.67.89", "Ring 01 23 45 67 89."),
    ],
)
def test_a_detail_is_found_however_it_is_set(written, leak):
    assert details([*ROWS, (4, written)]).found(leak)


@pytest.mark.parametrize(
    "text",
    [
        "Name the file, such as package.json, README.md or main.py.",
        "Prefer os.path and Node.js.",
        "Write dates like 2026-03-01, 01.03.2026 or 3/14/2026.",
        "Write prices like 1299.99, 12.500 or 1.299,00.",
        "The limit is 10000, or 1 000 000 a year.",
        "Bake at 180-200 degrees.",
        "Gib Mengen in Gramm an.",
    ],
)
def test_what_identifies_no_one_stays_though_only_one_user_wrote_it(text):
    others = [(2, "Wo sind die Mengen?"), (3, "Die Mengen fehlen.")]
    assert not details([(1, text), *others]).found(text)


def test_a_detail_is_public_once_the_owner_has_written_it_anywhere():
    private = details(ROWS, ["Emmy Noether"], ["You are Emmy Noether of pans.example."])
    assert not private.found("Emmy Noether links to pans.example.")
    assert private.found("Greet Ada Lovelace.") == {"Ada Lovelace"}


def test_two_rows_with_no_user_may_be_one_persons():
    rows = [(None, f"ada@example.com asks {n}") for n in range(3)]
    assert details(rows[:2]).found("ada@example.com")
    assert not details(rows).found("ada@example.com")
