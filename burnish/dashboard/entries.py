"""The settings that the dashboard's forms offer: one line each, under its key in `RunSpec`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from burnish.api.spec import spec_field
from burnish.api.typed import READERS
from burnish.core.paths import parsed_json
from burnish.errors import InputError


@dataclass(frozen=True)
class Entry:
    """One setting. `kind` picks its control, and `only` the programs that it is for.

    Its help is the spec's description, unless that speaks of what a form does not take.
    """

    key: str
    label: str
    kind: str = "text"
    example: str = ""
    only: str = ""
    options: Mapping[str, str] = field(default_factory=dict)
    own_help: str = ""

    @property
    def help(self) -> str:
        return self.own_help or spec_field(self.key).description or ""

    def value_of(self, texts: list[str]) -> Any:
        """What the spec takes for the texts that the browser sent; None if they are blank."""
        if not (texts := [each for each in texts if each.strip()]):
            return None
        value = texts if self.kind == "columns" else _KINDS.get(self.kind, str.strip)(texts[0])
        return READERS[self.key](value) if self.key in READERS else value


def _number(text: str) -> float:
    try:
        number = int(text) if text.strip().isdecimal() else float(text)
    except ValueError:
        raise InputError(f"'{text}' is not a number. Write it like 600 or 0.5.") from None
    return number if number % 1 else int(number)


def _prose(text: str) -> str:
    if text.startswith("@") and len(text.split()) == 1:
        raise InputError("The form reads no file. Paste the text itself.")
    return text


def _json(text: str) -> Any:
    try:
        value = parsed_json(text, "The schema")
    except ValueError as error:
        raise InputError(f"This is not valid JSON ({error}). Paste the schema itself.") from None
    if not isinstance(value, dict):
        raise InputError('Paste the schema itself, such as {"type": "object"}.')
    return value


def _code(text: str) -> str:
    where = text.rpartition(":")[0]
    if "/" in text or "\\" in text or where.endswith((".py", ".json")):
        raise InputError("The form takes no path. Give a name, such as my_module:my_name.")
    return text.strip()


_KINDS: dict[str, Callable[[str], Any]] = {
    "number": _number,
    "prose": _prose,
    "json": _json,
    "code": _code,
    "column": str,
    "exact": str,
    "switch": bool,
    "lines": lambda text: [line.strip() for line in text.split("\n") if line.strip()],
}
TASKS = {
    "classification": "Classification: one label",
    "multilabel": "Multi-label: a set of labels",
    "extraction": "Extraction: JSON fields",
    "number": "Number",
    "generation": "Generation: free text",
}
_STRATEGIES = {
    "auto": "auto: rewrites and demos",
    "reflect": "reflect: rewrites only",
    "demos": "demos: demos only",
    "ga": "ga: genetic algorithm",
    "de": "de: differential evolution",
}
_SELECTIONS = {"": "Default", "roulette": "Roulette", "tournament": "Tournament"}

# fmt: off
READING = (
    Entry("separator", "Separator", "exact"),
    Entry("encoding", "Encoding"),
    Entry("sheet", "Sheet", "exact"),
    Entry("header_row", "Header row", "number"),
    Entry("columns", "Column names", example="text, label"),
)
COLUMNS = (
    Entry("inputs", "Inputs", "columns", own_help="What the model is shown."),
    Entry("expected", "Expected output", "column", own_help="The right answer for each row."),
    Entry("task", "Task", "choice", options={"": "Automatic", **TASKS}),
)
MORE_COLUMNS = (
    Entry("group", "Related rows", "column"),
    Entry("split", "Your own split", "column"),
)
LOG = (
    Entry("predicted", "Logged reply", "column"),
    Entry("rating", "Rating", "column"),
    Entry("comment", "Comment", "column"),
    Entry("liked", "Liked ratings", example="4, 5"),
    Entry("disliked", "Disliked ratings", example="1, 2"),
)
FOLDED_COLUMNS = {"A log with feedback": LOG, "Groups and splits": MORE_COLUMNS}
ROLES = (*COLUMNS, *LOG, *MORE_COLUMNS)
DATA = (*ROLES, *READING)

PROGRAM = (
    Entry("prompt", "Prompt", "prose", only="prompt individual", own_help="Sent exactly as typed. "
          "{column} stands for a row's cell. Leave it empty, and burnish drafts one."),
    Entry("app", "App", "code", "my_app:graph", "app", own_help="A graph of langgraph.json by its "
          "name, or MODULE:ATTR, in the dashboard's folder. Creating the run imports its code."),
)
BASE_URL = Entry("base_url", "Server address", own_help="Only for an OpenAI-compatible server of "
                 "your own. It is sent the provider's key.")
MODELS = (
    Entry("model", "Model", example="such as openai:gpt-4.1-mini"),
    Entry("rewriter", "Rewriter"),
    BASE_URL,
)
BUDGET = (
    Entry("calls", "Most calls", "number"),
    Entry("cost", "Most dollars", "number"),
    Entry("tokens", "Most tokens", "number"),
    Entry("minutes", "Most minutes", "number"),
)
NAME = Entry("name", "Name", example="Automatic")
PACE = (Entry("concurrency", "Calls at once", "number"), Entry("timeout", "Timeout", "number"))
CALLS = (
    *PACE,
    Entry("reply_tokens", "Reply tokens", "number"),
    Entry("rewriter_base_url", "Rewriter's address", own_help="If it has a server of its own."),
    Entry("match", "Model to match"),
    Entry("match_base_url", "Its address", own_help="If it has a server of its own."),
    Entry("margin", "Margin", "number", "0.05"),
    Entry("workers", "Processes", "number"),
    Entry("params", "Parameters", "lines", "top_p=0.9"),
    Entry("prices", "Prices", "lines", "0.4,1.6", own_help="Dollars per million tokens, where "
          "burnish does not know them: IN,OUT or MODEL=IN,OUT."),
)
SEARCH = (
    Entry("strategy", "Strategy", "choice", options=_STRATEGIES, own_help="How to search."),
    Entry("seed", "Seed", "number", "0"),
    Entry("rounds", "Most rounds", "number"),
    Entry("train_ratio", "Train ratio", example="0.55"),
    Entry("demos", "Most demos", "number"),
    Entry("max_prompt_tokens", "Most prompt tokens", "number"),
    Entry("max_length", "Most characters", "number"),
    Entry("reasoning", "Reasoning", "switch", only="prompt"),
)
EVOLUTION = (
    Entry("population", "Population", "number"),
    Entry("generations", "Generations", "number"),
    Entry("selection", "Selection", "choice", options=_SELECTIONS),
    Entry("full_scoring", "Full scoring", "switch"),
    Entry("test_all", "Test them all", "switch"),
)
MORE_PROGRAM = (
    Entry("enforce", "Enforce the answer's form", "switch", only="prompt"),
    Entry("output", "Output key", only="app"),
    Entry("on_interrupt", "On interrupt", only="app"),
    Entry("actor_model", "Actor's model", only="individual"),
    Entry("critic_model", "Critic's model", only="individual"),
    Entry("synthesis_model", "Synthesis's model", only="individual"),
    Entry("compare_with", "Compare with", only="individual"),
    Entry("freeze", "Keep unchanged", "lines", only="prompt app"),
    Entry("only", "Only these prompts", "lines", only="app"),
    Entry("config", "Config", "lines", "KEY=VALUE", "app"),
    Entry("stub_tools", "Stubbed tools", "lines", "NAME=RESULT", "app"),
    Entry("replay_tools", "Replayed tools", "lines", only="app"),
    Entry("schema", "Schema", "json", own_help="For extraction: the answer's JSON Schema, pasted."),
)
CHANGES = {"Search": SEARCH, "Evolution, for ga and de": EVOLUTION, "Model calls": CALLS}
FOLDED = {"Program": MORE_PROGRAM, **CHANGES}

# An evaluator is given those of these that it takes.
SCORING = (
    Entry("weight", "Weight", "number", "1", own_help="Its share, against the others' weights."),
    Entry("text", "Text to find", own_help="By default the expected output."),
    Entry("tolerance", "Tolerance", "number", own_help="0.01 allows 1% either way."),
    Entry("function", "Function", "code", "my_checks:score", own_help="MODULE:FUNCTION. Creating "
          "the run imports it."),
    Entry("model", "Judge's model", own_help="By default the run's model."),
    Entry("rubric", "Rubric", "prose", own_help="What the judge asks of each answer."),
)
# fmt: on
EVALUATORS = {
    "label": "Gives the expected label",
    "multilabel": "Gives the expected labels",
    "exact": "Matches exactly",
    "contains": "Contains a text",
    "number": "Gives the expected number",
    "similarity": "Is close in meaning",
    "structured": "Has the expected JSON fields",
    "judge": "Judge: by a rubric",
    "reference_judge": "Judge: beside the expected output",
    "comparison_judge": "Judge: against the expected output",
    "feedback": "Judge: by the log's feedback",
    "tool_selection": "Calls the expected tools",
    "assertions": "Passes its assertions",
    "function": "A Python function",
}
