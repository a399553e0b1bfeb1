"""A scripted model that obeys the wishes it can see, and makes a rule of each order."""

import json
import re

from tests.support.server import text_of


def system_of(body):
    first = body["messages"][0]
    return text_of({"messages": [first]}) if first["role"] == "system" else ""


def last_of(body):
    return text_of({"messages": body["messages"][-1:]})


_ORDER = re.compile(r"(?:Always|Be|Keep|Never|Use|Write exactly) [^.]*\.")


def is_reflection(body):
    return last_of(body).startswith('{"rules": ')


def is_reply(body):
    return not is_reflection(body)


def question_of(body):
    return json.loads(last_of(body))


def change(quote, rule=None, **more):
    return {"quote": quote, "rule": quote if rule is None else rule, **more}


def proposal(*changes, critique="It missed a wish."):
    return json.dumps({"critique": critique, "changes": changes}, ensure_ascii=False)


def obliging(body):
    if is_reflection(body):
        said = " ".join(turn.get("user", "") for turn in question_of(body)["conversation"])
        return proposal(*map(change, _ORDER.findall(said)))
    limits = re.findall(r"under (\d+) characters", text_of(body))
    return ("word " * 100)[: int(limits[-1]) - 1 if limits else None].strip()


def talk(*texts):
    """Messages that alternate, the user's first."""
    roles = ("user", "assistant")
    return [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]
