"""What is sent to a model that is named, and what is stored of one that is made in Python."""

import json
import sqlite3

import httpx
import pytest

import burnish
from burnish import InputError, RunError
from burnish.core import digest
from burnish.models import chat_model, describe_model
from burnish.models.chat import is_small
from burnish.models.descriptions import in_stored_terms, model_id
from burnish.runs.roles import inherited
from burnish.store.database import default_home
from tests.providers.dialects import Anthropic, Azure, Converse, Gemini, InvokeModel, Ollama, OpenAI
from tests.support.sim_world import START_PROMPT

SECRET = "planted-0123456789"


def body_from(service, name=None, **options):
    name = f"{service.dialect.provider}:{name or service.dialect.target}"
    return service.sent_by(chat_model(name, base_url=service.url, **options))[1]


@pytest.mark.parametrize("dialect", [OpenAI, Azure, Anthropic, Gemini, Ollama, Converse])
def test_another_name_inherits_only_what_the_user_set(serve, dialect):
    service = serve(dialect)
    name, terms = f"{service.dialect.provider}:{service.dialect.target}", {"base_url": service.url}
    for chosen in ({}, {"top_k": 7, "max_tokens": 3000}):
        model = chat_model(name, temperature=0.0, parameters=chosen, **terms)
        kept = inherited(describe_model(model), f"{name}-next", labelled=False)
        assert bool(kept) == bool(chosen)
        sent = body_from(service, temperature=0.0, parameters=kept)
        assert sent == service.sent_by(model)[1]


@pytest.mark.parametrize(
    ("dialect", "name"),
    [
        (OpenAI, "gpt-6-astra"),
        (OpenAI, "anthropic/claude-opus-4.7"),
        (OpenAI, "google/gemini-3.1-pro-preview"),
        (Azure, "gpt-6-astra"),
        (Anthropic, "claude-sonnet-5"),
        (Gemini, "gemini-3.1-pro-preview"),
        (Gemini, "gemini-2.5-flash"),  # Its client says that a later model serves it.
        (Converse, "us.anthropic.claude-sonnet-5"),
        (InvokeModel, "us.anthropic.claude-sonnet-5"),
    ],
)
def test_the_default_temperature_goes_only_to_models_that_take_one(serve, dialect, name):
    service = serve(dialect)
    options = {"parameters": {"use_responses_api": False}} if "gpt" in name else {}
    assert "temperature" not in json.dumps(body_from(service, name, temperature=0.0, **options))
    assert '"temperature": 0' in json.dumps(body_from(service, temperature=0.0))


@pytest.mark.parametrize(
    ("dialect", "parameters", "sent"),
    [
        (OpenAI, {"top_k": 7, "metadata": {"a": "b"}}, ['"top_k": 7', '"metadata": {"a": "b"}']),
        (OpenAI, {"reasoning_effort": "low"}, ['"reasoning_effort": "low"']),
        (Azure, {"top_k": 7}, ['"top_k": 7']),
        (Anthropic, {"top_k": 7, "own": 1}, ['"top_k": 7', '"own": 1']),
        (Anthropic, {"thinking": {"type": "adaptive"}}, ['"thinking": {"type": "adaptive"}']),
        (Gemini, {"top_k": 7}, ['"topK": 7']),
        (Ollama, {"top_k": 7}, ['"top_k": 7']),
        (Converse, {"top_k": 7}, ['"additionalModelRequestFields": {"top_k": 7}']),
        (InvokeModel, {"top_k": 7}, ['"top_k": 7']),
    ],
)
def test_any_parameter_reaches_the_request_and_is_kept(serve, dialect, parameters, sent):
    service = serve(dialect)
    model = chat_model(service.name, base_url=service.url, parameters=parameters)
    request = service.sent_by(model)
    assert all(part in json.dumps(request[1]) for part in sent)
    assert service.sent_by(chat_model(describe_model(model))) == request


@pytest.mark.parametrize(
    ("name", "parameters", "words"),
    [
        ("ollama:llama3.2", {"reasoning_effort": "low"}, "Did you mean 'reasoning'"),
        ("google_genai:gemini-2.5-flash", {"thinking": {}}, "no parameter 'thinking'"),
        ("google_genai:gemini-4-neon", {"top_p": 0.5}, "no parameter 'top_p'"),
        ("openai:gpt-5", {"temperature": 0.5}, "no parameter 'temperature'"),
        ("openai:target", {"top_p": "high"}, "top_p: Input should be a valid number"),
        ("openai:target", {"api_key": SECRET}, "keys in the environment"),
        ("anthropic:claude-sonnet-5-5", {"top_k": 3}, "top_k.* is not supported"),
        ("bedrock_converse:us.anthropic.claude-sonnet-5", {"top_p": 0.5}, "no parameter 'top_p'"),
        ("bedrock_converse:meta.llama3", {"reasoning_effort": "low"}, "'reasoning_effort'"),
        ("bedrock:amazon.nova-lite-v1:0", {"top_k": 3}, "no parameter 'top_k'"),
        ("local", {"top_p": 0.5}, "no parameter 'top_p'"),
    ],
)
def test_a_parameter_that_would_be_ignored_is_refused(name, parameters, words):
    with pytest.raises(InputError, match=words):
        chat_model(name, base_url="http://127.0.0.1:9", parameters=parameters)


@pytest.mark.parametrize(
    ("name", "url", "small"),
    [
        ("local", None, True),
        ("ollama:llama3.2", None, True),
        ("openai:target", "http://127.0.0.1:8000/v1", True),
        ("openai:target", "http://[::1]:8000/v1", True),
        ("openai:deepseek-r1:8b", "http://192.168.1.4/v1", True),
        ("openai:meta-llama/Llama-3.1-8B-Instruct", "http://gpu-box:8000/v1", True),
        ("openai:o3", "http://localhost:4000", False),
        ("openai:anthropic/claude-sonnet-5", "http://localhost:4000", False),
        ("openai:target", "https://gateway.example.com/v1", False),
        ("anthropic:target", "http://localhost:4000", False),
    ],
)
def test_only_an_unknown_model_on_a_private_address_is_small(name, url, small):
    assert is_small(name, url) is small


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("target", "max_tokens"),
        ("o3", "max_completion_tokens"),
        ("openai/o4-mini", "max_completion_tokens"),
        ("deepseek-chat", "max_tokens"),
    ],
)
def test_a_cap_goes_in_the_field_that_the_model_takes(serve, name, field):
    body = body_from(serve(OpenAI), name, max_tokens=77)
    assert {key: value for key, value in body.items() if "tokens" in key} == {field: 77}


@pytest.mark.parametrize(
    ("dialect", "options"),
    [
        (OpenAI, {"streaming": True}),
        (OpenAI, {"extra_body": {"route": None}, "model_kwargs": {"user": "me"}}),
        (OpenAI, {"default_query": {"version": "2"}}),
        (Azure, {"base_url": "/openai/deployments/ours", "azure_endpoint": None}),
        (Azure, {"model": None, "azure_deployment": "ours"}),
        (Anthropic, {"model": "claude-opus-4-7", "reasoning_effort": "low", "betas": ["new"]}),
        (Converse, {"guardrails": {"guardrailIdentifier": "g", "guardrailVersion": "1"}}),
    ],
)
def test_a_clients_other_options_are_rebuilt(serve, dialect, options):
    service = serve(dialect)
    given = {"model": dialect.target, dialect.address: service.url} | options
    if "base_url" in options:
        given["base_url"] = service.url + options["base_url"]
    model = type(service.model())(**given)
    assert service.sent_by(chat_model(describe_model(model))) == service.sent_by(model)


def test_a_bedrock_client_gives_its_address_and_region(serve):
    import boto3

    service = serve(Converse)
    client = boto3.client("bedrock-runtime", endpoint_url=service.url, region_name="eu-west-1")
    model = type(service.model())(model=Converse.target, client=client)
    rebuilt = chat_model(describe_model(model))
    assert service.sent_by(rebuilt) == service.sent_by(model)
    assert rebuilt.client.meta.region_name == "eu-west-1"


@pytest.mark.parametrize(
    ("dialect", "field", "value"),
    [
        (OpenAI, "default_headers", {"X-Team": SECRET}),
        (OpenAI, "extra_body", {"vendor": {"api_key": SECRET}}),
        (OpenAI, "model_kwargs", {"extra_headers": {"X-Team": SECRET}}),
        (OpenAI, "http_async_client", httpx.AsyncClient()),
        (Azure, "azure_ad_token_provider", lambda: SECRET),
        (Anthropic, "default_headers", {"X-Team": SECRET}),
        (Anthropic, "mcp_servers", [{"authorization_token": SECRET}]),
        (Gemini, "additional_headers", {"X-Team": SECRET}),
        (Ollama, "client_kwargs", {"headers": {"X-Team": SECRET}}),
        (Converse, "default_headers", {"X-Team": SECRET}),
    ],
)
def test_what_cannot_be_stored_is_left_out_and_named(serve, dialect, field, value):
    stored = describe_model(serve(dialect).model(**{field: value}))
    assert SECRET not in json.dumps(stored)
    with pytest.raises(InputError, match=f"does not store its '{field}'.*pass the model object"):
        chat_model(stored)


def test_headers_and_options_change_no_key_of_a_paid_call(serve):
    service = serve(OpenAI)
    plain = {"name": service.name, "parameters": {}, "base_url": service.url}
    dressed = describe_model(service.model(default_headers={"a": "b"}, use_responses_api=True))
    assert describe_model(service.model()) == plain
    assert model_id(dressed) == model_id(plain)
    assert in_stored_terms([{"model": dressed}], [{"model": plain}]) == [{"model": plain}]


@pytest.mark.parametrize(
    ("dialect", "released"),
    [(Anthropic, {"temperature": 0.0, "model_kwargs": {}}), (Ollama, {})],
)
@pytest.mark.parametrize("by", ["resume", "optimize"])
def test_a_run_stored_with_only_traced_parameters_goes_on(
    serve, dialect, released, by, monkeypatch
):
    service = serve(dialect)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", service.url)
    job = {"model": service.name, "base_url": service.url, "name": "old"}
    job |= {"budget": burnish.Budget(calls=50)}
    quota = next(error for error in dialect.errors if error.kind == "quota")
    service.script = lambda request: quota.response() if service.calls >= 4 else None
    with pytest.raises(RunError):
        burnish.optimize(START_PROMPT, service.world.cases(40), **job)
    stored = {"name": service.name, "parameters": released}
    stored |= {"base_url": service.url} if dialect is Ollama else {}
    with sqlite3.connect(default_home() / "store.sqlite") as store:
        spec = json.loads(store.execute("SELECT spec FROM runs").fetchone()[0])
        spec["models"] = dict.fromkeys(spec["models"], stored)
        store.execute("UPDATE runs SET spec = ?", [json.dumps(spec)])
    store.close()
    service.script = lambda request: None
    if by == "resume":
        result = burnish.resume("old")
    else:
        result = burnish.optimize(START_PROMPT, service.world.cases(40), **job)
    assert result.spent.calls == service.calls


def test_anthropics_paid_calls_keep_their_keys(serve):
    model = serve(Anthropic).model(max_tokens=77, temperature=0)
    parameters = {"max_tokens": 77, "temperature": 0.0, "model_kwargs": {}}
    stored = {"name": f"anthropic:{Anthropic.target}", "parameters": parameters, "own_key": 0}
    assert model_id(describe_model(model)) == digest(stored)


def test_a_changed_parameter_is_another_model(serve):
    service = serve(Ollama)
    old, new = describe_model(service.model()), describe_model(service.model(num_ctx=8192))
    assert in_stored_terms(new, old) == new and model_id(new) != model_id(old)


@pytest.mark.parametrize(
    ("given", "released"),
    [
        ({"model_kwargs": {"prompt_cache_key": "a"}}, {}),
        ({"extra_body": {"stop_token": "END", "top_k": 3}}, {"extra_body": {"top_k": 3}}),
        ({"extra_body": {"route": {"key": "eu"}}}, {"extra_body": {"route": {}}}),
        ({"extra_body": {"auth": SECRET}}, {"extra_body": {"auth": SECRET}}),
    ],
)
def test_a_model_stored_under_an_older_idea_of_secrets_is_the_same_model(serve, given, released):
    service = serve(OpenAI)
    stored = {"name": service.name, "parameters": released, "base_url": service.url}
    assert in_stored_terms(describe_model(service.model(**given)), stored) == stored
    assert in_stored_terms(describe_model(service.model(**given, top_p=0.5)), stored) != stored


def test_a_stop_token_makes_another_model_and_a_cache_key_does_not(serve):
    service = serve(OpenAI)
    one, other = (describe_model(service.model(extra_body={"stop_token": t})) for t in "ab")
    assert in_stored_terms(one, other) == one and model_id(one) != model_id(other)
    cached = service.model(model_kwargs={"prompt_cache_key": "a"})
    assert model_id(describe_model(cached)) == model_id(describe_model(service.model()))
