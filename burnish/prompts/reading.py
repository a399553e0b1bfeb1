"""Getting the useful part out of a model's reply."""

import re

_THINKING = re.compile(r"<(think|thinking)>.*?(?:</\1>|\Z)\s*", re.DOTALL | re.IGNORECASE)
# Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
_UNOPENED = re.compile(r"\A.*</think(?:ing)?>\s*", re.DOTALL | re.IGNORECASE)
_TAG = r"(?:(?:new|improved|revised)[ _-])?prompt"  # Small models embellish the tag.
_TAGGED = re.compile(rf"<{_TAG}>((?:(?!<{_TAG}>).)*?)</{_TAG}>", re.DOTALL | re.IGNORECASE)
_FENCED = re.compile(r"^(`{3,})([\w-]*)[ \t]*\n(.*)\n\1[ \t]*$", re.DOTALL | re.MULTILINE)
_INTRODUCTION = re.compile(r"prompt|instruction|version|rewrit|^(sure|here|okay|certainly)\b", re.I)
_PROSE_LANGUAGES = {"", "text", "txt", "plaintext", "markdown", "md", "prompt"}


def without_thinking(text: str) -> str:
    """The reply less its `<think>` blocks, an unfinished one included."""
    return _UNOPENED.sub("", _THINKING.sub("", text)) if "<" in text else text


def read_prompt(reply: str) -> str | None:
    """The prompt in a reply: from tags, a code fence or plain text. None if it is unfinished."""
    text = without_thinking(reply).replace("\r\n", "\n").strip()
    if tagged := _TAGGED.findall(text):
        return _unfenced(str(tagged[-1]).strip(), whole=True)
    if inline := re.fullmatch(r"```([^`\n]+)```", text):
        return inline[1].strip()
    if re.search(f"</?{_TAG}>", text, re.I) or len(re.findall(r"^```", text, re.MULTILINE)) % 2:
        return None
    return _unfenced(text, whole=False)


def _unfenced(text: str, *, whole: bool) -> str:
    """The inside of the outer fence, unless the fence is a sample within the prompt itself."""
    fence = _FENCED.search(text)
    if not fence or fence[2].lower() not in _PROSE_LANGUAGES:
        return text
    before = text[: fence.start()].strip()
    introduced = not before or _INTRODUCTION.search(before)
    return fence[3].strip() if fence[0] == text or (introduced and not whole) else text
