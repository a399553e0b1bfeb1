"""What people conventionally call their columns."""

import re


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


INPUTS = _names(
    """text input inputs question query prompt message messages utterance sentence request
    content document passage context body subject title review ticket problem instruction
    premise hypothesis article email tweet choices options"""
)
# These outrank the other names for an expected output: next to `expected`, `answer` is a model's.
TRUTHS = _names(
    """expected expected_output expected_answer expected_label ground_truth gold gold_label
    gold_answer true_label correct_answer reference references reference_answer ideal target"""
)
LABELS = _names("label labels intent category class sentiment topic tag true_label gold_label")
EXPECTED = TRUTHS | LABELS | _names("answer answers output outputs response completion summary")
_IDS = re.compile(r"(.*_)?(id|uuid|index|idx)|unnamed_\d+|row|no|")
_BOOKKEEPING = re.compile(
    r"(.*_)?(date|timestamp)|.*_at|column_\d+|split|source|annotator|metadata"
    r"|(note|remark|comment)s?"
)


def plain_name(name: str) -> str:
    """`Ground Truth`, `groundTruth` and `ground-truth` are all `ground_truth`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def is_id(name: str) -> bool:
    return bool(_IDS.fullmatch(plain_name(name)))


def is_bookkeeping(name: str) -> bool:
    """Whether a column so named describes the row (an id, a date) and is no part of the task."""
    return is_id(name) or bool(_BOOKKEEPING.fullmatch(plain_name(name)))


def is_conventional(name: str) -> bool:
    plain = plain_name(name[:40])
    return plain in INPUTS or plain in EXPECTED or plain == "id"
