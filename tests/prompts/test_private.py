import pytest

from burnish.prompts.private import PrivateDetails

ROWS = [
    (1, "Ada Lovelace here, ada@example.com, call +44 20 7946 0000 about order AB-99120X."),
    (2, "Write to help@shop.example about the premium plan. See pans.example!"),
    (3, "The Premium Plan is at help@shop.example for 30 days. 夏目漱石です。Emmy Noether"),
]
PRIVATE = PrivateDetails(ROWS, ["夏目漱石", "Emmy Noether"])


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
    ],
)
def test_a_passage_with_one_users_detail_is_dropped_unless_the_owner_wrote_it(leak):
    assert PRIVATE.removed("Be kind.", f"Be kind.\n{leak}\nBe brief.") == "Be kind.\nBe brief."
    assert PRIVATE.removed(leak, f"{leak}\nBe brief.") == f"{leak}\nBe brief."


def test_what_several_users_share_and_ordinary_words_stay():
    text = "The Premium Plan lasts 30 days. Point to help@shop.example. Use 12345 as an example."
    assert PRIVATE.removed("", text) == text
