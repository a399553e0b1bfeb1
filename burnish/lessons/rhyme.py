"""Whether lines rhyme, going by their English spelling. It serves the filter `Rhymes`."""

import re

# Words whose sound their spelling does not give.
_IRREGULAR = {
    word: sound
    for sound, spellings in {
        "U": "to too two do who you through shoe",
        "E": "be he she we me key",
        "I": "i eye bye buy",
        "A": "they grey hey",
        "O": "though",
        "OW": "now how cow wow allow vow brow",
        "Ar": "there where their wear bear pear swear",
        "Er": "here",
        "ar": "are",
        "art": "heart",
        "or": "door floor four your war",
        "ur": "were",
        "un": "one done none won son someone everyone",
        "um": "come some become",
        "uv": "love above dove of",
        "ed": "said head bread dead instead ahead spread",
        "ood": "could would should good wood stood",
        "end": "friend",
        "At": "great",
        "On": "own known grown shown flown blown",
        "on": "gone",
    }.items()
    for word in spellings.split()
}
# In order. A capital is a long vowel.
_SPELLINGS = [
    (r"eigh|ai|ay", "A"),
    (r"igh|i(?=[nl]d$)|(?<=^[^aeiou])ie(?=d?$)|(?<=^[^aeiou]{2})ie(?=d?$)", "I"),
    (r"^([^aeiouAI]+)y$", r"\1I"),
    (r"ear(?=[dlnt])|(?<=w)or(?=[dklm])", "ur"),
    (r"ee|ea|ie|e?y$", "E"),
    (r"ew|ue$|oo(?![dk])", "U"),
    (r"[oa]ugh(?=t)", "o"),
    (r"(?:oa|ou)r|ore$", "or"),
    (r"oa|ow$|oe$|(?<!o)o$", "O"),
    (r"ou|ow", "OW"),
    (r"[ei]r(?!e)", "ur"),
    (r"c(?=e)", "s"),
    (r"(?<![aeiou])([aeiou])([^aeiouAEIOUW])e(d?)$", lambda m: m[1].upper() + m[2] + m[3]),
    (r"(?<=[^aeioutd])e(d?)$", r"\1"),
    (r"c?k|c(?!h)", "k"),
    (r"z", "s"),
    (r"([^aeiou])\1", r"\1"),
]


def _sound(word: str) -> str:
    if word in _IRREGULAR:
        return _IRREGULAR[word]
    if len(word) > 3 and re.search(r"[^su]s$", word):
        return _sound(word[:-1]) + "s"
    for spelling, sound in _SPELLINGS:
        word = re.sub(spelling, sound, word)  # type: ignore[call-overload]
    # An unstressed ending does not rhyme alone: "running" and "jumping" are no pair.
    ending = re.search(r"(?:[aeiou]+[^aeiou]+(?=ing$|ur$)\w+|[aeiou]+[^aeiou]*)$", word, re.I)
    return ending[0] if ending else word


def rhymes(first: str, second: str) -> bool:
    """A word does not rhyme with itself."""
    return first != second and _sound(first) == _sound(second)


def rhyming_share(text: str) -> float:
    """The share of lines that rhyme with one of the two before or after."""
    lines = (
        re.findall(r"[a-z]+", re.sub("['\u2019]", "", line)) for line in text.lower().split("\n")
    )
    ends = [line[-1] for line in lines if line]
    paired = [
        any(rhymes(end, other) for other in ends[max(0, at - 2) : at + 3])
        for at, end in enumerate(ends)
    ]
    return sum(paired) / len(paired) if paired else 0.0
