"""Joins a run to the exporter: its events make the spans, and its ports learn and add what no event holds."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress

from attrs import evolve, frozen

from agentctl_core.effects import CallModel
from agentctl_core.journal.format import Header
from agentctl_core.util.json import Json
from agentctl_shell.ports import Environment, Listener, Models, Received
from agentctl_shell.runtime.executor import Ports
from agentctl_shell.telemetry.spans import Spans
from agentctl_shell.telemetry.variables import traceparent

_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_told: set[str] = set()


@frozen
class _WatchedModels:
    models: Models
    spans: Spans

    async def call(self, request: CallModel) -> AsyncGenerator[Received, None]:
        self.spans.describe_request(request)
        async with aclosing(self.models.call(request)) as reads:
            async for read in reads:
                if read.origin:
                    self.spans.describe_origin(request, read.origin)
                yield read


def with_tracing(
    listener: Listener, ports: Ports, environment: Environment, header: Header | None, past: Iterable[Json]
) -> tuple[Listener, Ports]:
    def tell_once(notice: str) -> None:
        if notice not in _told:  # a server runs many sessions
            _told.add(notice)
            environment.notify(notice)

    if not (log := logging.getLogger("opentelemetry")).handlers:  # the SDK may complain as it is imported
        log.addHandler(logging.StreamHandler() if environment.env.get("AGENTCTL_DEBUG") else logging.NullHandler())
    try:
        from agentctl_shell.telemetry import exporter

        pipeline = exporter.pipeline_for(environment.env, tell_once)
    except ImportError:
        remedy = 'Install it from a clone of agentctl with: pip install ".[otel]"'
        tell_once(f"An OTLP endpoint is set, but tracing needs agentctl's `otel` extra. {remedy}")
        return listener, ports
    except Exception as error:  # its message may quote a header
        tell_once(f"Tracing is off: the exporter can't start ({type(error).__name__}). Check the OTEL_* variables.")
        return listener, ports

    with_content = environment.env.get(_CONTENT, "").strip().lower() in ("true", "span_only", "span_and_event")
    first_caller = header.trace if header else traceparent(environment.env)
    spans = Spans(first_caller, traceparent(environment.env), with_content=with_content)
    for event in past:  # Earlier runs have sent what they ended, and this one may end what they left open.
        spans.add(event)

    def span_of(call_id: str) -> str:
        place = spans.place_of(call_id)
        return f"00-{place.trace_id:032x}-{place.span_id:016x}-{pipeline.is_sampled(place):02x}" if place else ""

    def listen(events: list[Json]) -> "asyncio.Future[None] | None":
        backlog = listener(events)
        for event in events:
            with suppress(Exception):  # a lost span is better than a failed run
                for span in spans.add(event):
                    pipeline.send(span)
        return backlog

    return listen, evolve(ports, models=_WatchedModels(ports.models, spans), traceparent=span_of)
