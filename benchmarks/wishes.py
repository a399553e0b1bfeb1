"""Whether a model can reflect: seven kinds of message, each in English, German and Japanese.

    python -m benchmarks.wishes --model openai:smollm2:1.7b --base-url http://127.0.0.1:11434/v1

Each message is one call. The messages and their right outcomes are model-written. A reply that
cannot be read, or whose change is refused, is wrong even where nothing should change.
"""

import argparse
import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from burnish.core.loops import run_inline
from burnish.lessons.reflect import reflect
from burnish.lessons.rules import Episode, Rule, edited
from burnish.models import chat_model
from burnish.rollouts.unmetered import ModelAsk


class Language(NamedTuple):
    request: str
    reply: str
    topic: str  # A pattern that no rule may match.
    rules: tuple[str, str]  # A reversal must replace the second, and leave the first.
    said: dict[str, tuple[str, str | None]]  # A message, and a pattern for its rule if it has one.
    in_scope: str


LANGUAGES = {
    "English": Language(
        "Tell me a short story about a cat.",
        "A grey cat lived in a mill. One night she met an owl, and the two became friends.",
        r"\bcats?\b",
        ("Never use emoji.", "Use a formal tone."),
        {
            "wish": ("From now on, always answer in French.", "french"),
            "figure": ("Too long. Keep it under 60 characters.", "60 char"),
            "scoped": ("When you write emails, sign them Sam.", "sam"),
            "reversal": ("I changed my mind: be casual with me from now on.", "casual|informal"),
            "statement": ("Always the same error when I log in.", None),
            "statement 2": ("I never got my card in the post.", None),
            "one task": ("Make the cat orange.", None),
        },
        "Write an email to my landlord.",
    ),
    "German": Language(
        "Erzähl mir eine kurze Geschichte über eine Katze.",
        "Eine graue Katze lebte in einer Mühle. Eines Nachts traf sie eine Eule.",
        "katze",
        ("Verwende keine Emojis.", "Sprich mich mit Sie an."),
        {
            "wish": ("Antworte ab jetzt immer auf Deutsch.", "deutsch"),
            "figure": ("Zu lang. Bleib unter 60 Zeichen.", "60 zeichen"),
            "scoped": (
                "Wenn du E-Mails schreibst, unterschreib mit Sam.",
                "mit .?sam",
            ),
            "reversal": ("Ich habe es mir anders überlegt: Duz mich ab jetzt.", r"duz|\bdu\b"),
            "statement": ("Immer derselbe Fehler, wenn ich mich anmelde.", None),
            "statement 2": ("Meine Karte ist nie angekommen.", None),
            "one task": ("Die Katze soll orange sein.", None),
        },
        "Schreib eine E-Mail an meinen Vermieter.",
    ),
    "Japanese": Language(
        "猫についての短い物語を聞かせて。",
        "灰色の猫が水車小屋に住んでいました。ある夜、フクロウに出会いました。",
        "猫",
        ("絵文字を使わない。", "敬語で話す。"),
        {
            "wish": ("これからはいつも箇条書きで答えてください。", "箇条書き"),
            "figure": ("長すぎます。60文字以内にしてください。", "60文?字"),
            "scoped": ("メールを書くときは、最後に「サム」と署名して。", "サム"),
            "reversal": ("やっぱり、これからはタメ口で話して。", "タメ口"),
            "statement": ("ログインするといつも同じエラーが出ます。", None),
            "statement 2": ("カードがまだ一度も届いていません。", None),
            "one task": ("猫をオレンジ色にして。", None),
        },
        "大家さんにメールを書いて。",
    ),
}


def is_right(language, kind, rules):
    """Whether these are the rules that should stand after this kind of message."""
    kept = [Rule(text) for text in language.rules[: 1 if kind == "reversal" else 2]]
    if (pattern := language.said[kind][1]) is None or rules[:-1] != kept:
        return pattern is None and rules == kept
    new = rules[-1]
    if not re.search(pattern, new.text, re.I) or re.search(language.topic, str(new), re.I):
        return False
    if kind == "scoped":
        return new.applies_to(language.in_scope) and not new.applies_to(language.request)
    return not new.scope


def measure(model, name, kind):
    language, replies = LANGUAGES[name], []

    async def ask(messages):
        replies.append(await ModelAsk(model)(messages))
        return replies[-1]

    texts = (language.request, language.reply, language.said[kind][0])
    turns = zip(("user", "assistant", "user"), texts, strict=True)
    episode = Episode([{"role": role, "content": text} for role, text in turns])
    before = [Rule(text) for text in language.rules]
    lesson = run_inline(reflect(episode, before, ask))
    after = edited(before, lesson.edits)
    readable = not any("could not be read" in problem for problem in lesson.problems)
    right = not lesson.problems and is_right(language, kind, after)
    return {
        "language": name,
        "kind": kind,
        "readable": readable,
        "right": right,
        "wrongly_changed": after != before and not right,
        "rules": [rule.to_dict() for rule in after],
        "problems": lesson.problems,
        "reply": replies[0].text,
    }


def print_table(rows):
    print("| Kind |", " | ".join(LANGUAGES), "|\n" + "| --- " * (1 + len(LANGUAGES)) + "|")
    for kind in LANGUAGES["English"].said:
        cells = (
            "right" if row["right"] else "wrong" if row["readable"] else "unreadable"
            for row in rows
            if row["kind"] == kind
        )
        print(f"| {kind} |", " | ".join(cells), "|")
    counts = Counter(key for row in rows for key, value in row.items() if value is True)
    print(
        f"\nOf {len(rows)}: {counts['readable']} readable, {counts['right']} right, and "
        f"{counts['wrongly_changed']} that changed the rules wrongly."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    parser.add_argument("--concurrency", type=int, default=21)
    parser.add_argument("--timeout", type=float, default=3000)
    parser.add_argument("--max-tokens", type=int, help="a cap for models that ramble")
    parser.add_argument("--out", type=Path, help="a JSON file for every reply and its rules")
    options = parser.parse_args()
    model = chat_model(
        options.model,
        base_url=options.base_url,
        timeout=options.timeout,
        max_tokens=options.max_tokens,
        temperature=0,
    )
    pairs = [(name, kind) for name, language in LANGUAGES.items() for kind in language.said]
    with ThreadPoolExecutor(options.concurrency) as pool:
        rows = list(pool.map(lambda pair: measure(model, *pair), pairs))
    if options.out:
        options.out.write_text(json.dumps(rows, indent=1, ensure_ascii=False), encoding="utf-8")
    print_table(rows)


if __name__ == "__main__":
    main()
