import zlib

import numpy as np
import pytest
from langchain_core.embeddings import Embeddings

from burnish.core import Case, Reply, Rollout
from burnish.evals.scorecard import Scorecard


class WordEmbeddings(Embeddings):
    """A user's own embeddings: the cosine is the share of words in common."""

    def __init__(self):
        self.batches = []

    def embed_documents(self, texts):
        self.batches.append(texts)
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        slots = [zlib.crc32(word.encode()) % 997 for word in text.lower().split()]
        return np.bincount(slots, minlength=997).tolist()


@pytest.fixture
def words():
    return WordEmbeddings()


@pytest.fixture
def ask(server):
    async def ask(messages, *, model=None, salt=""):
        return Reply((await (model or server.model("default")).ainvoke(messages)).text)

    return ask


@pytest.fixture
def grade(ask):
    """`await grade(evaluator, output, expected)` gives that evaluator's Score."""

    async def grade(evaluator, output, expected=None, inputs=None, extra=None, calls=()):
        case = Case(inputs or {"text": "a question"}, expected, extra or {})
        graded = await Scorecard([evaluator], [case]).grade(Rollout(case, output, calls), ask)
        return next(iter(graded.parts.values()))

    return grade
