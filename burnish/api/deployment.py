"""`deployed` and `prompt_template`: a run's prompts, inside an app."""

import logging
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import convert_to_messages
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

from burnish.api.followers import follow
from burnish.core import Prompt
from burnish.core.enforced import OPTIONS
from burnish.errors import InputError
from burnish.programs.prompt import MAIN, as_inputs
from burnish.prompts.bundle import Bundle
from burnish.prompts.template import template_of

logger = logging.getLogger("burnish")

Default = str | Mapping[str, str] | os.PathLike[str] | None


class Deployed(Runnable[Any, ChatPromptValue]):
    """A component's live prompts. As a Runnable, it turns one input into chat messages."""

    def __init__(self, component: str, default: Default, home: str | os.PathLike[str] | None):
        self.component, self.name = component, f"deployed {component}"
        self._default = _as_bundle(default)
        self._follower = follow(component, home, forgiving=default is not None)
        self._schema_seen_to = False

    @property
    def bundle(self) -> Bundle:
        if (bundle := self._follower.current() or self._default) is None:
            raise InputError(
                f"Nothing is deployed as '{self.component}' in {self._follower.where}. Run "
                f"`burnish deploy RUN {self.component}`, or give deployed() a default=."
            )
        return bundle

    @property
    def prompts(self) -> Mapping[str, Prompt]:
        return self.bundle.prompts

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> ChatPromptValue:
        return self._call_with_config(self._messages, input, config, run_type="prompt")

    def __or__(self, other: Any) -> Any:
        return self.pipe(other)

    def pipe(self, *others: Any, name: str | None = None) -> Any:
        """Where the live prompt has an enforced schema, a model that follows is held to it."""
        live = self._follower.current() or self._default
        if live and live.program.get("schema") and others and isinstance(others[0], BaseChatModel):
            self._schema_seen_to = True
            others = (RunnableLambda(partial(self._held, others[0])), *others[1:])
        return super().pipe(*others, name=name)

    def _held(self, model: BaseChatModel, _: Any) -> Runnable[Any, Any]:
        schema = self.bundle.program.get("schema")
        return model.with_structured_output(schema, **OPTIONS) if schema else model

    def _messages(self, value: Any) -> ChatPromptValue:
        bundle = self.bundle
        if len(bundle.prompts) != 1 or bundle.program.get("kind", "prompt") != "prompt":
            raise InputError(
                f"'{self.component}' is not a single prompt. Pass it to burnish.apply with its "
                "app, or read its .prompts."
            )
        if bundle.program.get("schema") and not self._schema_seen_to:
            self._schema_seen_to = True
            logger.warning(
                "'%s' was measured with an enforced schema, which its messages do not carry. Build "
                "the chain again, as deployed(...) | model, to have the model held to it.",
                self.component,
            )
        [prompt] = bundle.prompts.values()
        messages: Any = prompt.messages(as_inputs(prompt, value, bundle.program.get("inputs", ())))
        return ChatPromptValue(messages=convert_to_messages(messages))


def deployed(
    component: str, *, default: Default = None, home: str | os.PathLike[str] | None = None
) -> Deployed:
    """The prompts that are live for a component, followed as they change.

    `default` serves while nothing is: a prompt's text, texts by name, or the path of an exported
    JSON file. `home` is the store's folder, if not `$BURNISH_HOME` or `.burnish`. Where
    `$BURNISH_REGISTRY` names a Postgres database, that is followed instead.
    """
    return Deployed(component, default, home)


def prompt_template(source: Any, name: str | None = None) -> ChatPromptTemplate:
    """A template that sends what was measured, from a `Result` or an exported file's path.

    `name` picks a prompt where there are several.
    """
    bundle = Bundle.load(source) if isinstance(source, str | os.PathLike) else source
    bundle = getattr(bundle, "bundle", bundle)
    if not isinstance(bundle, Bundle):
        raise InputError(
            f"A {type(source).__name__} holds no prompts; give a Result or an exported file's path."
        )
    return template_of(bundle, name)


def _as_bundle(default: Default) -> Bundle | None:
    if default is None:
        return None
    if isinstance(default, os.PathLike):
        return Bundle.load(default)
    if isinstance(default, str) and default.endswith(".json") and len(default.split()) == 1:
        return Bundle.load(default)
    texts = {MAIN: default} if isinstance(default, str) else default
    if not isinstance(texts, Mapping) or not all(isinstance(t, str) for t in texts.values()):
        raise InputError("The default must be a prompt's text, texts by name, or a file's path.")
    return Bundle({name: Prompt(name, text) for name, text in texts.items()})
