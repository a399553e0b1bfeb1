import logging

from burnish.store import Store


def attributes(span):
    return {
        each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes
    }


def test_a_collector_gets_a_span_for_each_rollout_and_call(langsmith, optimize, setenv):
    setenv(
        LANGSMITH_TRACING_MODE="otel",
        LANGSMITH_API_KEY="",
        OTEL_EXPORTER_OTLP_ENDPOINT=langsmith.url,
    )
    optimize()

    assert {path for _, path, _, _ in langsmith.requests} == {"/v1/traces"}
    with Store(read_only=True) as store:
        [(rollouts,)] = store.query("SELECT count(*) FROM rollouts")
    roots = {span.span_id: span for span in langsmith.spans if span.name == "tickets"}
    calls = [span for span in langsmith.spans if span.name == "main"]
    assert len(roots) == len(calls) == rollouts
    for call in calls:
        own, root = attributes(call), attributes(roots[call.parent_span_id])
        assert own["langsmith.metadata.candidate"] == root["langsmith.metadata.candidate"]
        assert own["gen_ai.request.model"] == "target"
        assert own["gen_ai.usage.input_tokens"] > 0
        assert root["langsmith.metadata.score.label"] in (0, 1)


def test_hybrid_mode_sends_to_both(langsmith, optimize, setenv):
    setenv(LANGSMITH_TRACING_MODE="hybrid", OTEL_EXPORTER_OTLP_ENDPOINT=langsmith.url)
    optimize()

    assert len(langsmith.spans) == len(langsmith.runs) > 100


def test_a_refusing_collector_costs_one_warning(langsmith, optimize, setenv, caplog):
    setenv(LANGSMITH_TRACING_MODE="otel", OTEL_EXPORTER_OTLP_ENDPOINT=f"{langsmith.url}/nowhere")
    assert optimize().test

    warnings = [each for each in caplog.records if each.levelno >= logging.WARNING]
    assert {each.name for each in warnings} == {"burnish"}
    assert sum("OTEL_EXPORTER_OTLP_ENDPOINT" in each.getMessage() for each in warnings) == 1
