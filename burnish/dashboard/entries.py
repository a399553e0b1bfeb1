"""The settings that the dashboard's forms offer: one line each, under its key in `RunSpec`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from burnish.api.spec import spec_field
from burnish.api.typed import READERS
from burnish.core.paths import parsed_json
from burnish.errors import InputError


@dataclass(frozen=True)
class Input:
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
    Input("separator", "Separator", "exact"),
    Input("encoding", "Encoding"),
    Input("sheet", "Sheet", "exact"),
    Input("header_row", "Header row", "number"),
    Input("columns", "Column names", example="text, label"),
)
COLUMNS = (
    Input("inputs", "Inputs", "columns", own_help="What the model is shown."),
    Input("expected", "Expected output", "column", own_help="The right answer for each row."),
    Input("task", "Task", "choice", options={"": "Automatic", **TASKS}),
)
MORE_COLUMNS = (
    Input("group", "Related rows", "column"),
    Input("split", "Your own split", "column"),
)
LOG = (
    Input("predicted", "Logged reply", "column"),
    Input("rating", "Rating", "column"),
    Input("comment", "Comment", "column"),
    Input("liked", "Liked ratings", example="4, 5"),
    Input("disliked", "Disliked ratings", example="1, 2"),
)
FOLDED_COLUMNS = {"A log with feedback": LOG, "Groups and splits": MORE_COLUMNS}
ROLES = (*COLUMNS, *LOG, *MORE_COLUMNS)
DATA = (*ROLES, *READING)

PROGRAM = (
    Input("prompt", "Prompt", "prose", only="prompt individual", own_help="Sent exactly as typed. "
          "{column} stands for a row's cell. Leave it empty, and burnish drafts one."),
    Input("app", "App", "code", "my_app:graph", "app", own_help="A graph of langgraph.json by its "
          "name, or MODULE:ATTR, in the dashboard's folder. Creating the run imports its code."),
)
BASE_URL = Input("base_url", "Server address", own_help="Only for an OpenAI-compatible server of "
                 "your own. It is sent the provider's key.")
MODELS = (
    Input("model", "Model", example="such as openai:gpt-4.1-mini"),
    Input("rewriter", "Rewriter"),
    BASE_URL,
)
BUDGET = (
    Input("calls", "Most calls", "number"),
    Input("cost", "Most dollars", "number"),
    Input("tokens", "Most tokens", "number"),
    Input("minutes", "Most minutes", "number"),
)
NAME = Input("name", "Name", example="Automatic")
PACE = (Input("concurrency", "Calls at once", "number"), Input("timeout", "Timeout", "number"))
CALLS = (
    *PACE,
    Input("reply_tokens", "Reply tokens", "number"),
    Input("rewriter_base_url", "Rewriter's address", own_help="If it has a server of its own."),
    Input("match", "Model to match"),
    Input("match_base_url", "Its address", own_help="If it has a server of its own."),
    Input("margin", "Margin", "number", "0.05"),
    Input("workers", "Processes", "number"),
    Input("params", "Parameters", "lines", "top_p=0.9"),
    Input("prices", "Prices", "lines", "0.4,1.6", own_help="Dollars per million tokens, where "
          "burnish does not know them: IN,OUT or MODEL=IN,OUT."),
)
SEARCH = (
    Input("strategy", "Strategy", "choice", options=_STRATEGIES, own_help="How to search."),
    Input("seed", "Seed", "number", "0"),
    Input("rounds", "Most rounds", "number"),
    Input("train_ratio", "Train ratio", example="0.55"),
    Input("demos", "Most demos", "number"),
    Input("max_prompt_tokens", "Most prompt tokens", "number"),
    Input("max_length", "Most characters", "number"),
    Input("reasoning", "Reasoning", "switch", only="prompt"),
)
EVOLUTION = (
    Input("population", "Population", "number"),
    Input("generations", "Generations", "number"),
    Input("selection", "Selection", "choice", options=_SELECTIONS),
    Input("full_scoring", "Full scoring", "switch"),
    Input("test_all", "Test them all", "switch"),
)
MORE_PROGRAM = (
    Input("enforce", "Enforce the answer's form", "switch", only="prompt"),
    Input("output", "Output key", only="app"),
    Input("on_interrupt", "On interrupt", only="app"),
    Input("actor_model", "Actor's model", only="individual"),
    Input("critic_model", "Critic's model", only="individual"),
    Input("synthesis_model", "Synthesis's model", only="individual"),
    Input("compare_with", "Compare with", only="individual"),
    Input("freeze", "Keep unchanged", "lines", only="prompt app"),
    Input("only", "Only these prompts", "lines", only="app"),
    Input("config", "Config", "lines", "KEY=VALUE", "app"),
    Input("stub_tools", "Stubbed tools", "lines", "NAME=RESULT", "app"),
    Input("replay_tools", "Replayed tools", "lines", only="app"),
    Input("schema", "Schema", "json", own_help="For extraction: the answer's JSON Schema, pasted."),
)
CHANGES = {"Search": SEARCH, "Evolution, for ga and de": EVOLUTION, "Model calls": CALLS}
FOLDED = {"Program": MORE_PROGRAM, **CHANGES}

# An evaluator is given those of these that it takes.
SCORING = (
    Input("weight", "Weight", "number", "1", own_help="Its share, against the others' weights."),
    Input("text", "Text to find", own_help="By default the expected output."),
    Input("tolerance", "Tolerance", "number", own_help="0.01 allows 1% either way."),
    Input("function", "Function", "code", "my_checks:score", own_help="MODULE:FUNCTION. Creating "
          "the run imports it."),
    Input("model", "Judge's model", own_help="By default the run's model."),
    Input("rubric", "Rubric", "prose", own_help="What the judge asks of each answer."),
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
