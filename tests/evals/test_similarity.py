import asyncio
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from burnish.core import Case, Rollout
from burnish.errors import InputError, RunError
from burnish.evals import Similarity
from burnish.evals.scorecard import Scorecard


@pytest.fixture
async def provider(monkeypatch, words):
    async def embed(request):
        body = await request.json()
        if body["model"] == "unknown":
            return web.json_response({"error": {"message": "no such model"}}, status=404)
        if "too long" in body["input"]:
            return web.json_response({"error": {"message": "too long"}}, status=400)
        vectors = enumerate(words.embed_documents(body["input"]))
        return web.json_response({"data": [{"index": i, "embedding": v} for i, v in vectors]})

    app = web.Application()
    app.router.add_post("/v1/embeddings", embed)
    async with TestServer(app, host="127.0.0.1") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", str(server.make_url("/v1")))
        yield


@pytest.mark.parametrize(
    ("output", "value"), [("a b c d", 1), ("a b c x", 0.5), ("a b x y", 0), ("x", 0), (" ", 0)]
)
async def test_the_floor_is_zero_and_identity_is_one(grade, words, output, value):
    score = await grade(Similarity(words, floor=0.5), output, ["q", "a b c d"])
    assert score.value == pytest.approx(value)


async def test_concurrent_scores_share_requests_and_no_text_is_sent_twice(words):
    cases = [Case({"n": n}, f"text {n}") for n in range(200)]
    scorecard = Scorecard([Similarity(words)], cases)
    for _ in range(2):
        await asyncio.gather(*(scorecard.grade(Rollout(case, "text"), None) for case in cases))
    assert sum(map(len, words.batches)) == 201
    assert len(words.batches) < 200


async def test_openai_embeddings_by_name_have_their_own_floor(grade, provider):
    score = await grade(Similarity("openai:text-embedding-3-small"), "a b", "a c")
    assert score.value == pytest.approx((0.5 - 0.15) / 0.85)


async def test_a_refused_text_leaves_only_its_own_case_unscored(provider):
    case = Case({}, "a b")
    scorecard = Scorecard([Similarity("openai:embed")], [case])
    outputs = ["a", "b", "too long", "c"]
    grades = await asyncio.gather(*(scorecard.grade(Rollout(case, o), None) for o in outputs))
    assert [grade.value is None for grade in grades] == [False, False, True, False]


async def test_an_unknown_model_stops_the_run(grade, provider):
    with pytest.raises(RunError, match="openai:unknown"):
        await grade(Similarity("openai:unknown"), "a", "b")


def test_without_embeddings_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastembed", None)
    with pytest.raises(InputError, match="`local` extra"):
        Scorecard([Similarity()], [Case({}, "a")])


def test_it_warns_that_similarity_is_not_correctness_and_of_an_unknown_floor(words):
    warnings = " ".join(Scorecard([Similarity(words)], [Case({}, "a")]).warnings)
    assert "not correctness" in warnings
    assert "no floor" in warnings


async def test_the_embedded_model_tells_a_paraphrase_from_an_unrelated_text(grade):
    expected = "Your refund will arrive within five days."
    near = await grade(Similarity(), "You will get your money back in under a week.", expected)
    far = await grade(Similarity(), "Penguins huddle together in winter.", expected)
    assert far.value < 0.1 < 0.5 < near.value < 1
