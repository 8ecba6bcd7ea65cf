"""Joins a run's events to the exporter."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from agentctl_core.journal.format import Header
from agentctl_core.util.json import Json
from agentctl_shell.ports import Environment, Listener
from agentctl_shell.telemetry.spans import Spans
from agentctl_shell.telemetry.variables import traceparent

_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_told: set[str] = set()


def with_tracing(listener: Listener, environment: Environment, header: Header | None, past: Iterable[Json]) -> Listener:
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
        return listener
    except Exception as error:  # its message may quote a header
        tell_once(f"Tracing is off: the exporter can't start ({type(error).__name__}). Check the OTEL_* variables.")
        return listener

    with_content = environment.env.get(_CONTENT, "").strip().lower() in ("true", "span_only", "span_and_event")
    first_caller = header.trace if header else traceparent(environment.env)
    spans = Spans(first_caller, traceparent(environment.env), with_content=with_content)
    for event in past:  # Earlier runs have sent what they ended, and this one may end what they left open.
        spans.add(event)

    def listen(events: list[Json]) -> "asyncio.Future[None] | None":
        backlog = listener(events)
        for event in events:
            with suppress(Exception):  # a lost span is better than a failed run
                for span in spans.add(event):
                    pipeline.send(span)
        return backlog

    return listen
