import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.globals import set_debug
from langchain_core.rate_limiters import InMemoryRateLimiter
from langchain_openai import ChatOpenAI

from burnish.models.clients import new_http_client, without_retries
from burnish.models.direct import reply_to
from burnish.rollouts.endpoints import reply_from
from tests.support.server import Answer

MESSAGES = [
    {"role": "system", "content": "Route {it}."},
    {"role": "user", "content": "Caf\u00e9"},
    {"role": "assistant", "content": "amber"},
    {"role": "user", "content": "Again"},
]


@pytest.fixture
async def sendable():
    client = new_http_client()
    yield lambda model: without_retries(model, client)
    await client.aclose()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"name": "o3-mini", "reasoning_effort": "low", "max_tokens": 9},
        {"temperature": 0, "stop": ["\n"], "seed": 3, "extra_body": {"max_tokens": 5, "top_k": 2}},
        {"model_kwargs": {"extra_headers": {"X-Team": "a"}, "user": "me"}},
        {"model_kwargs": {"response_format": {"type": "json_object"}}},
        {"streaming": True},
    ],
)
@pytest.mark.parametrize("answer", [Answer("amber"), Answer("", "tool_calls", [("f", {"a": 1})])])
async def test_the_request_and_the_reply_are_those_of_ainvoke(server, sendable, options, answer):
    server.script = lambda body: answer
    model = sendable(server.model(**options))
    ours, theirs = await reply_to(model, MESSAGES), await model.ainvoke(MESSAGES)
    assert server.requests[0] == server.requests[1]
    assert server.keys == {"Bearer test"}
    assert reply_from(ours, 0) == reply_from(theirs, 0)


async def test_a_plain_model_is_sent_to_directly(server, sendable, monkeypatch):
    monkeypatch.setattr(ChatOpenAI, "ainvoke", None)
    server.script = lambda body: Answer("amb", "length")
    assert reply_from(await reply_to(sendable(server.model()), MESSAGES), 0).cut_off


async def test_callbacks_rate_limiters_and_subclasses_are_not_passed_by(server, sendable):
    seen = []

    class Listener(BaseCallbackHandler):
        def on_llm_end(self, *_, **__):
            seen.append("callback")

    class Limiter(InMemoryRateLimiter):
        async def aacquire(self, **_):
            seen.append("limiter")
            return True

    class Own(ChatOpenAI):
        async def _agenerate(self, *arguments, **options):
            seen.append("subclass")
            return await super()._agenerate(*arguments, **options)

    own = Own(model="target", base_url=server.url, api_key="test")
    for model in (server.model(callbacks=[Listener()]), server.model(rate_limiter=Limiter()), own):
        await reply_to(sendable(model), MESSAGES)
    assert seen == ["callback", "limiter", "subclass"]


async def test_a_parameter_that_invoke_would_refuse_is_refused(server, sendable):
    with pytest.raises(TypeError, match="top_k"):
        await reply_to(sendable(server.model(model_kwargs={"top_k": 5})), MESSAGES)


async def test_langchains_debug_mode_shows_the_call(server, sendable, capsys):
    set_debug(True)
    try:
        await reply_to(sendable(server.model()), MESSAGES)
    finally:
        set_debug(False)
    assert "Route {it}." in capsys.readouterr().out
