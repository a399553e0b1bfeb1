import pytest

from burnish.chat import Complaint, Judged, Lines, Matches, MaxCharacters, Rhymes, SimulatedUser
from burnish.errors import InputError
from burnish.lessons.rhyme import rhymes
from burnish.rollouts.unmetered import ModelAsk
from tests.support.chat import last_of


def no_digits(reply):
    if any(map(str.isdigit, reply)):
        raise Complaint("Spell out numbers")


async def no_digits_later(reply):
    no_digits(reply)


@pytest.mark.parametrize(
    ("wish", "good", "bad", "complaint"),
    [
        (MaxCharacters(5), "12345", "123456", "under 5 characters"),
        (Lines(2), "a\r\n\r\nb\n", "a\nb\nc", "exactly 2 lines"),
        (Matches(r"^Dear", "Begin with Dear."), "Dear Sir", "Hi", "Begin with Dear."),
        (Rhymes(), "By night,\nA kite!", "By night,\nBy night.", "rhyming"),
        (Rhymes(), "a day\nthe sea\nwe play\nso free", "No verse here.", "rhyming"),
        (no_digits, "two", "2", "Spell out numbers."),
        (no_digits_later, "two", "2", "Spell out numbers."),
        (Lines(1) & no_digits, "two", "2", "Spell out"),
        (Lines(2) | MaxCharacters(1), "a", "ab", "2 lines. Or else"),
        ([MaxCharacters(3), no_digits], "two", "1234", "too long"),
        (MaxCharacters(5), "a", " ", "empty"),
    ],
)
async def test_a_filter_passes_a_reply_or_complains(wish, good, bad, complaint):
    user = SimulatedUser(wish, tries=2)
    assert (await user.respond(good, 1, None)).satisfied is True
    again, last = await user.respond(bad, 1, None), await user.respond(bad, 2, None)
    assert (again.satisfied, last.satisfied) == (None, False)
    assert complaint in again.text
    assert again.text.endswith("try again.")
    assert last.text.endswith("I give up.")


@pytest.mark.parametrize(
    ("says", "passes"), [("**Yes**, no doubt", True), ("No", None), ("?", None)]
)
async def test_a_judged_wish_passes_only_on_a_yes_from_its_own_model(server, says, passes):
    server.script = lambda body: says
    user = SimulatedUser(Judged("Talk like a pirate.", server.model("judge")))
    assert (await user.respond("Arr", 1, ModelAsk(server.model()))).satisfied is passes
    assert server.requests[0]["model"] == "judge"
    assert "Arr" in last_of(server.requests[0])


@pytest.mark.parametrize(
    "pair",
    [
        "night/kite",
        "day/weigh",
        "sky/high",
        "blue/too",
        "sea/free",
        "go/snow",
        "rain/lane",
        "trees/breeze",
        "air/there",
        "cat/hat",
        "found/around",
        "more/door",
        "bird/heard",
        "place/chase",
        "cried/wide",
        "funny/sunny",
    ],
)
def test_rhymes_are_heard_across_spellings(pair):
    assert rhymes(*pair.split("/"))


@pytest.mark.parametrize(
    "pair",
    [
        "cat/dog",
        "kit/kite",
        "running/jumping",
        "sky/happy",
        "now/snow",
        "love/stove",
        "rain/ran",
    ],
)
def test_look_alikes_are_not_rhymes(pair):
    assert not rhymes(*pair.split("/"))


def test_a_user_survives_being_stored_as_json():
    wishes = [MaxCharacters(9) | Lines(2), Rhymes() & Matches("a", "Say a."), Judged("Be odd.")]
    spec = SimulatedUser(wishes, tries=2).spec()
    assert SimulatedUser.from_spec(**spec).spec() == spec


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MaxCharacters(0), "1 or more"),
        (lambda: Lines("4"), "whole number"),
        (lambda: Matches("("), "not a regular expression"),
        (lambda: Judged(" "), "give one"),
        (lambda: SimulatedUser([]), "needs a wish"),
        (lambda: SimulatedUser("rhyme"), "not a filter"),
        (lambda: SimulatedUser(Rhymes), "not a filter"),
        (lambda: SimulatedUser(Rhymes(), tries=0), "tries"),
        (lambda: SimulatedUser.from_spec({"line": 4}), "no wish 'line'"),
        (lambda: SimulatedUser.from_spec("{oops"), "cannot be read"),
        (lambda: SimulatedUser.from_spec(**SimulatedUser(no_digits).spec()), "written in Python"),
    ],
)
def test_a_bad_wish_is_refused_with_the_remedy(make, message):
    with pytest.raises(InputError, match=message):
        make()


async def test_a_filter_that_returns_false_is_not_taken_as_a_pass():
    with pytest.raises(InputError, match="raise Complaint"):
        await SimulatedUser(str.isupper).respond("lower", 1, None)
