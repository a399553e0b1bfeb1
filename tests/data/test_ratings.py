import pytest

from burnish.data import read_table
from burnish.data.ratings import read_ratings
from burnish.errors import InputError

MARKS = {True: "+", False: "-", None: "."}


def read(values, **told):
    table = read_table([{"rating": value} for value in values])
    ratings, note = read_ratings(table, "rating", **told)
    return "".join(map(MARKS.get, ratings)), note


@pytest.mark.parametrize(
    ("values", "meant"),
    [
        (["up", "Down", "", None, " UP "], "+-..+"),
        (["thumbs_up", "Thumbs Down", "thumbsUp", ":thumbsdown:"], "+-+-"),
        (["👍", "👎", "👍🏽", "👎️"], "+-+-"),
        ([True, False, "TRUE", "false", float("nan")], "+-+-."),
        (["yes", "no", "like", "dislike", "good", "bad", "neutral", "N/A"], "+-+-+-.."),
        (["not helpful", "helpful"], "-+"),
        ([True, True], "++"),
        (["+1", "-1", "0", "\u22121", "'+1"], "+-.-+"),
        (["+1", "+1"], "++"),
        ([1, -1, 0], "+-."),
        ([-2, -1, 0, 2], "--.+"),
        ([1, 0, "1.0", 0.0], "+-+-"),
        ([0, None], "-."),
        (["up", 1], "++"),
        ([0.9, 0.5, 0.1, 1, "0,8"], "+.-++"),
        ([1, 2, 3, 4, 5, 4.5], "--.+++"),
        (["4/5", "1/5", "3 out of 5", "2"], "+-.-"),
        (["1 star", "2 stars"], "--"),
        (["★★★★☆", "★☆☆☆☆", "⭐️⭐️⭐️", "⭐⭐⭐⭐⭐", "4★"], "+-.++"),
        ([0, 4, 5, 6, 7, 10], "--..++"),
        (["4/10", "5/10", "7/10"], "-.+"),
    ],
)
def test_ratings_are_read_as_people_record_them(values, meant):
    assert read(values)[0] == meant


def test_the_note_gives_the_scale_and_the_counts():
    assert read([5, 4, 5, 3, 1, None])[1] == (
        "Read 'rating' as ratings from 1 to 5: 3 liked (4 and 5), 1 disliked (1), 1 neutral (3) "
        "and 1 blank."
    )


@pytest.mark.parametrize(
    "values",
    [
        [1, 1, None],
        [1, 2],
        [1, 2, 3],
        [0, 1, 2],
        [0, 4, 5],
        [1, 4, 7],
        [-1, 1, 5],
        [20, 95],
        ["4/5", "4/10"],
        ["2/3"],
        ["7 stars"],
        [4, 5] * 10 + [10],
    ],
)
def test_a_scale_that_is_not_clear_is_not_guessed(values):
    with pytest.raises(InputError, match=r"scale is not clear.*--liked"):
        read(values)


def test_an_unknown_value_is_named_with_its_row():
    with pytest.raises(InputError, match=r"row 3: 'rating' has 'meh'.*--liked"):
        read(["up", "down", "meh"])


@pytest.mark.parametrize(
    ("values", "told", "meant"),
    [
        ([1, None], {"liked": ["1"]}, "+."),
        ([1, None], {"disliked": [1]}, "-."),
        ([1, 2, 2.0], {"liked": ["1"], "disliked": ["2"]}, "+--"),
        ([0, 1, 3, 5], {"liked": [4, 5], "disliked": [1, 2]}, ".-.+"),
        ([20, 55, 95], {"liked": ["70..100"], "disliked": ["0..40"]}, "-.+"),
        (["Gut", "schlecht", "egal"], {"liked": ["gut"], "disliked": ["Schlecht"]}, "+-."),
        ([True, False], {"disliked": [True]}, "-."),
    ],
)
def test_the_user_can_say_what_the_values_mean(values, told, meant):
    assert read(values, **told)[0] == meant


@pytest.mark.parametrize(
    ("told", "message"),
    [
        ({"liked": ["gut"], "disliked": ["schlect"]}, "but not 'schlect'"),
        ({"liked": ["5"]}, "but not '5'"),
        ({"liked": ["gut"], "disliked": ["gut"]}, "Both --liked and --disliked cover 'gut'"),
    ],
)
def test_values_that_were_named_wrongly_are_refused(told, message):
    with pytest.raises(InputError, match=message):
        read(["gut", "schlecht"], **told)
