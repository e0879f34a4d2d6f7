import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.agents import call, scripted
from thinkact import ModelError, Usage
from thinkact.models import Completion

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def spans(monkeypatch):
    """The global provider can be set only once, so each test lends its own."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    monkeypatch.delenv(CONTENT, raising=False)
    return exporter.get_finished_spans


def look_up(account: str) -> str:
    with trace.get_tracer("app").start_as_current_span("query"):
        raise LookupError(f"no {account}")


def run_team():
    last = ["secret reply", Completion(usage=Usage(100, 7, 60))]
    clerk = scripted(call("look_up", account="secret-1"), last, tools=[look_up], name="clerk")
    scripted(call("clerk", task="secret task"), "Ok", tools=[clerk]).run("secret", thread="t")


def test_spans_nest_under_the_applications_and_hold_no_content(spans):
    with trace.get_tracer("app").start_as_current_span("request"):
        run_team()
    names = {span.context.span_id: span.name for span in spans()}
    assert [(s.name, s.parent and names[s.parent.span_id]) for s in spans()] == [
        ("chat scripted", "invoke_agent agent"),
        ("chat scripted", "invoke_agent clerk"),
        ("query", "execute_tool look_up"),
        ("execute_tool look_up", "invoke_agent clerk"),
        ("chat scripted", "invoke_agent clerk"),
        ("invoke_agent clerk", "execute_tool clerk"),
        ("execute_tool clerk", "invoke_agent agent"),
        ("chat scripted", "invoke_agent agent"),
        ("invoke_agent agent", "request"),
        ("request", None),
    ]
    tool, chat = spans()[3:5]
    assert (tool.attributes["error.type"], chat.kind) == ("tool_error", trace.SpanKind.CLIENT)
    assert chat.attributes["gen_ai.usage.cache_read.input_tokens"] == 60
    assert spans()[-2].attributes["gen_ai.conversation.id"] == "t"
    assert "secret" not in "".join(span.to_json() for span in spans() if span.name != "query")


def test_content_can_be_switched_on(spans, monkeypatch):
    monkeypatch.setenv(CONTENT, "true")
    run_team()
    tool, chat = (span.attributes for span in spans()[3:5])
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"account": "secret-1"}
    assert json.loads(chat["gen_ai.output.messages"])[0]["parts"][0]["content"] == "secret reply"


def test_a_failure_is_marked(spans):
    with pytest.raises(ModelError):
        scripted(ModelError("secret")).run("Hi")
    assert [span.attributes["error.type"] for span in spans()] == ["ModelError"] * 2
    assert "secret" not in "".join(span.to_json() for span in spans())
