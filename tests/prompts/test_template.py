import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from burnish import Demo, InputError, Prompt
from burnish.prompts.bundle import Bundle
from burnish.prompts.template import chat_template, template_of

ROLES = {"system": "system", "human": "user", "ai": "assistant"}
COLUMNS = ["text", "due date", "größe"]
pieces = ["{", "}", "{{", "}}", "{0}", "{x!r:>4}", '{"a": {"b": 1}}', "\n", " ", "\\1", "%s"]
texts = st.lists(
    st.sampled_from([*pieces, *(f"{{{name}}}" for name in COLUMNS)]) | st.text(max_size=4),
    max_size=8,
).map("".join)


@st.composite
def prompts_and_inputs(draw):
    columns = draw(st.lists(st.sampled_from(COLUMNS), min_size=1, unique=True))
    inputs = st.fixed_dictionaries(dict.fromkeys(columns, texts)).map(
        lambda values: {name: values[name] for name in columns}
    )
    prompt = Prompt(
        "main",
        draw(texts),
        variables=tuple(draw(st.lists(st.sampled_from(columns), unique=True))),
        demos=tuple(draw(st.lists(st.builds(Demo, inputs, texts), max_size=2))),
        format=draw(texts),
        role=draw(st.sampled_from(["system", "user"])),
    )
    # A template cannot drop a separator where a text of variables alone comes out empty.
    return prompt, draw(inputs.filter(lambda values: all(values.values())))


def sent(template, values):
    messages = template.format_messages(**values)
    return [{"role": ROLES[each.type], "content": each.content} for each in messages]


@settings(max_examples=200)
@given(prompts_and_inputs())
def test_a_template_sends_the_measured_messages_to_the_byte(drawn):
    prompt, inputs = drawn
    assert sent(chat_template(prompt, list(inputs)), inputs) == prompt.messages(inputs)


def test_columns_that_a_format_string_would_misread_get_safe_names():
    prompt, inputs = Prompt("main", "Sort."), {"a.b": "1", "a_b": "2", "0": "3"}
    template = chat_template(prompt, list(inputs))

    assert sent(template, {"a_b_": "1", "a_b": "2", "_0": "3"}) == prompt.messages(inputs)


def test_an_apps_system_prompt_is_followed_by_the_conversation():
    bundle = Bundle({"agent": Prompt("agent", "Use {tools}.")}, program={"kind": "app"})
    messages = sent(template_of(bundle), {"messages": [("user", "Hi")]})

    assert [each["content"] for each in messages] == ["Use {tools}.", "Hi"]


@pytest.mark.parametrize(
    ("name", "words"), [(None, "'a', 'b'"), ("c", "no prompt 'c'"), ("b", "burnish.apply")]
)
def test_a_prompt_that_has_no_template_says_why(name, words):
    bundle = Bundle({"a": Prompt("a", "A"), "b": Prompt("b", "B", role="tool")})
    with pytest.raises(InputError, match=words):
        template_of(bundle, name)
