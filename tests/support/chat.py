"""A scripted model that obeys the wishes it can see, and reflects by repeating the feedback."""

import re

from tests.support.server import text_of


def system_of(body):
    first = body["messages"][0]
    return text_of({"messages": [first]}) if first["role"] == "system" else ""


def last_of(body):
    return text_of({"messages": body["messages"][-1:]})


def is_reflection(body):
    return "Feedback: " in last_of(body)


def is_reply(body):
    return not is_reflection(body) and not re.search("rules\\?|contradict|nouns", text_of(body))


def obliging(body):
    if is_reflection(body):
        order = re.split(r"(?<=\.) ", last_of(body).rpartition("Feedback: ")[2])[-1]
        return f"Rule: {order}\nCritique: It missed a wish."
    if not is_reply(body):
        return "none"
    limits = re.findall(r"under (\d+) characters", text_of(body))
    return ("word " * 100)[: int(limits[-1]) - 1 if limits else None].strip()


def talk(*texts):
    """Messages that alternate, the user's first."""
    roles = ("user", "assistant")
    return [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]
