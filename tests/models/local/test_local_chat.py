import asyncio

import pytest
from langchain_core.exceptions import ContextOverflowError, ModelInvalidRequestError
from langchain_core.messages import HumanMessage

from burnish.errors import InputError
from burnish.models import chat_model, describe_model
from burnish.models.local import LocalChatModel
from tests.support.tiny_llama import write_model


def cached(reply):
    return reply.usage_metadata["input_token_details"]["cache_read"]


def test_a_reply_reports_its_tokens_and_that_it_was_cut_off(tiny):
    reply = tiny.invoke("hello", max_tokens=7)
    assert reply.usage_metadata["input_tokens"] == len("user:hello") + 1 + len("assistant:")
    assert reply.usage_metadata["output_tokens"] == 7
    assert reply.response_metadata["finish_reason"] == "length"


async def test_every_way_of_calling_gives_the_same_text(tiny):
    text = tiny.invoke("hello").text
    pieces = [chunk.text for chunk in tiny.stream("hello")]
    assert len(pieces) > 5
    assert "".join(pieces) == text
    assert (await tiny.ainvoke("hello")).text == text
    assert "".join([chunk.text async for chunk in tiny.astream("hello")]) == text


def test_no_part_of_a_stop_sequence_is_streamed(tiny):
    text = tiny.invoke("hello").text
    stop = next(text[at : at + 2] for at in range(3, 30) if text[at : at + 2].isascii())
    assert "".join(c.text for c in tiny.stream("hello", stop=[stop])) == text[: text.index(stop)]
    assert tiny.invoke("hello", stop=[stop]).response_metadata["finish_reason"] == "stop"


def test_a_temperature_varies_the_reply(tiny):
    assert len({tiny.invoke("hello", temperature=1.5).text for _ in range(4)}) > 1


async def test_calls_at_once_get_the_answers_that_they_would_alone(tiny):
    questions = [[("system", f"rule {n % 3}"), ("user", f"case {n}")] for n in range(12)]
    together = await asyncio.gather(*map(tiny.ainvoke, questions))
    assert [reply.text for reply in together] == [tiny.invoke(q).text for q in questions]


async def test_a_cancelled_call_gives_the_model_up(tmp_path, cache):
    folder = write_model(tmp_path / "long", max_position_embeddings=20_000)
    model = LocalChatModel(model=str(folder), max_tokens=19_000).load()
    stream = model.astream("go on")
    await anext(stream)
    queued = asyncio.create_task(model.ainvoke("never started"))
    await asyncio.sleep(0.05)
    queued.cancel()
    await stream.aclose()
    await model.ainvoke("next", max_tokens=1)
    assert max(len(known.tokens) for known in model._generator()._decoder.cache) < 10_000


def test_prompts_that_take_turns_each_keep_their_prefix_across_instances(tiny):
    first, second = ("system", "a" * 200), ("system", "b" * 200)
    assert cached(tiny.invoke([first, ("user", "one")])) == 0
    tiny.invoke([second, ("user", "one")])
    other = LocalChatModel(model=tiny.model, max_tokens=3)
    assert cached(other.invoke([first, ("user", "two")])) > 200
    assert cached(other.invoke([second, ("user", "two")])) > 200


def test_too_long_a_prompt_overflows_and_a_nearly_full_context_cuts_the_reply(tiny):
    with pytest.raises(ContextOverflowError, match=r"616 tokens.*holds 600"):
        tiny.invoke("x" * 600)
    reply = tiny.invoke("x" * 580)
    assert reply.usage_metadata["total_tokens"] == 600
    assert reply.response_metadata["finish_reason"] == "length"


def test_an_image_is_refused_and_broken_unicode_is_not(tiny):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with pytest.raises(InputError, match="text only"):
        tiny.invoke([HumanMessage([image])])
    assert tiny.invoke("half \ud83d").text == tiny.invoke("half ?").text


def test_a_template_that_refuses_the_messages_says_why(tmp_path, cache):
    folder = write_model(tmp_path / "strict", template="{{ raise_exception('No system role') }}")
    with pytest.raises(ModelInvalidRequestError, match="No system role"):
        LocalChatModel(model=str(folder)).invoke("hello")


def test_its_description_makes_the_same_model_again(tiny):
    again = chat_model(describe_model(tiny))
    assert (again.model, again.max_tokens) == (tiny.model, 40)


def test_the_real_small_model_answers_and_stops(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    model = chat_model("local:HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=30)
    demos = [("user", "France"), ("assistant", "Paris"), ("user", "Spain"), ("assistant", "Madrid")]
    reply = model.invoke([("system", "Name the capital."), *demos, ("user", "Italy")])
    assert (reply.text, reply.response_metadata["finish_reason"]) == ("Rome", "stop")
