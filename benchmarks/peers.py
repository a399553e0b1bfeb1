"""GEPA and DSPy on the same cases, models and budget. Needs `pip install gepa dspy`."""

import os
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

from langchain_core.language_models import BaseChatModel

from burnish import Case

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or importing DSPy fetches a price list.

Check = Callable[[Case, str], bool]


def _halves(cases: Sequence[Case], validation: int, seed: int) -> tuple[list[Case], list[Case]]:
    shuffled = random.Random(seed).sample(list(cases), len(cases))
    return shuffled[validation:], shuffled[:validation]


def gepa_prompt(
    prompt: str,
    cases: Sequence[Case],
    check: Check,
    target: BaseChatModel,
    rewriter: BaseChatModel,
    *,
    calls: int,
    seed: int,
    workers: int,
    validation: int = 30,
    minibatch: int = 8,
) -> str:
    """GEPA's best prompt. Its budget counts the target's calls alone, and it may pass that."""
    import gepa
    from gepa.adapters.default_adapter.default_adapter import DefaultAdapter, EvaluationResult

    def score(data: dict[str, Any], reply: str) -> EvaluationResult:
        right = check(data["case"], reply)
        said = f"{'Correct' if right else 'Wrong'}. The answer is '{data['case'].expected}'."
        return EvaluationResult(float(right), said)

    def complete(requests: list[Any], **_: Any) -> list[str]:
        with ThreadPoolExecutor(workers) as pool:
            return [reply.text for reply in pool.map(target.invoke, requests)]

    adapter = DefaultAdapter(target.invoke, score)
    adapter._lm = SimpleNamespace(batch_complete=complete)  # Its own batching, on the same client.
    train, held = (
        [{"input": case.text, "case": case} for case in half]
        for half in _halves(cases, validation, seed)
    )
    result = gepa.optimize(
        {"prompt": prompt},
        train,
        held,
        adapter=adapter,
        reflection_lm=lambda request: rewriter.invoke(request).text,
        reflection_minibatch_size=minibatch,
        max_metric_calls=calls,
        seed=seed,
        logger=SimpleNamespace(log=lambda message: None),
    )
    return str(result.best_candidate["prompt"])


def dspy_program(
    prompt: str,
    cases: Sequence[Case],
    check: Check,
    target: BaseChatModel,
    *,
    calls: int,
    seed: int,
) -> Callable[[Case], str]:
    """DSPy's bootstrap with random search, with as many candidates as the calls allow."""
    import dspy
    from dspy import lm15

    def complete(request: Any) -> Any:
        turns = [(turn.role, "".join(p.text for p in turn.parts)) for turn in request.messages]
        reply = target.invoke([("system", request.system), *turns])
        message = lm15.Message.assistant([lm15.TextPart(reply.text)])
        return lm15.Response(None, "target", message, "stop", lm15.Usage())

    dspy.configure(
        lm=dspy.BaseLM("target", cache=False, engine=SimpleNamespace(complete=complete)),
        adapter=dspy.ChatAdapter(use_json_adapter_fallback=False),
    )
    # Asked for a `Literal`, a small model answers in Python and DSPy scores nothing.
    fields = {"text": (str, dspy.InputField()), "label": (str, dspy.OutputField())}
    train, held = (
        [dspy.Example(text=case.text, label=case.expected).with_inputs("text") for case in half]
        for half in _halves(cases, 50, seed)
    )
    search = dspy.BootstrapFewShotWithRandomSearch(
        lambda example, prediction, trace=None: check(
            Case({"text": example.text}, example.label), prediction.label
        ),
        num_candidate_programs=max(0, calls // (len(held) + 10) - 3),  # It adds three of its own.
        num_threads=1,
        max_errors=calls,
    )
    student = dspy.Predict(dspy.make_signature(fields, prompt))
    best = search.compile(student, trainset=train, valset=held)

    def answer(case: Case) -> str:
        try:
            return str(best(text=case.text).label)
        except (dspy.utils.exceptions.AdapterParseError, ValueError):
            return ""

    return answer
