"""Hands spans to the official SDK, whose own thread sends them. No run waits for a collector; an exit does, briefly."""

import atexit
import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from attrs import evolve
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.util.re import parse_env_headers

from agentctl_shell.http.proxy import is_loopback
from agentctl_shell.telemetry.spans import Place, Span
from agentctl_shell.telemetry.variables import setting

EXIT_WAIT_S = 1.0
SEND_EVERY_MS = 500  # a kill loses the spans that are not sent yet
BATCH_SPANS = 512  # the SDK's default, which it refuses beside a smaller queue
FAILING_FOR_S = 10.0  # after a failed export, an exit doesn't wait at all

_pipelines: dict[tuple[str, ...], "Pipeline"] = {}


class _Complaints(logging.Handler):
    """Keeps the SDK's warnings off stderr, and takes them as the news that the collector is failing."""

    def __init__(self, stop_waiting: threading.Event) -> None:
        super().__init__(logging.WARNING)
        self.latest, self._stop_waiting = float("-inf"), stop_waiting

    def emit(self, record: logging.LogRecord) -> None:
        self.latest = time.monotonic()
        self._stop_waiting.set()


class _GivenIds(IdGenerator):
    place = Place(0, 0)

    def generate_trace_id(self) -> int:
        return self.place.trace_id

    def generate_span_id(self) -> int:
        return self.place.span_id


class Pipeline:
    """A provider of its own: that of a program which embeds agentctl is left alone."""

    def __init__(self, exporter: SpanExporter, env: Mapping[str, str]) -> None:
        self._ids, self._lock = _GivenIds(), threading.Lock()
        self._provider = TracerProvider(resource=_resource(env), id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(_batching(exporter, env))
        self._tracer = self._provider.get_tracer("agentctl")
        self._leaving, self._stop_waiting = threading.Event(), threading.Event()
        self._complaints = _Complaints(self._stop_waiting)
        logging.getLogger("opentelemetry.exporter").addHandler(self._complaints)
        # The SDK's flush has no time limit, and no thread can be started once the interpreter is leaving.
        threading.Thread(target=self._flush_on_leaving, name="agentctl-otel", daemon=True).start()
        atexit.register(self._leave)

    def is_sampled(self, place: Place) -> bool:
        """Where no caller has decided, the sampler does, alike for all spans of one trace."""
        if place.sampled is not None:
            return place.sampled
        decision = self._provider.sampler.should_sample(Context(), place.trace_id, "").decision
        return decision is Decision.RECORD_AND_SAMPLE

    def send(self, span: Span) -> None:
        parent = Context()
        if place := span.parent:
            place = evolve(place, sampled=self.is_sampled(place))
            parent = trace.set_span_in_context(trace.NonRecordingSpan(_context(place)), parent)
        is_request = span.attributes["gen_ai.operation.name"] == "chat"
        with self._lock:
            self._ids.place = span.place
            made = self._tracer.start_span(
                span.name,
                parent,
                trace.SpanKind.CLIENT if is_request else trace.SpanKind.INTERNAL,
                span.attributes,
                [trace.Link(_context(span.link))] if span.link else [],
                span.start_ms * 10**6,
            )
        for name, at, attributes in span.notes:
            made.add_event(name, attributes, at * 10**6)
        if span.error:
            made.set_status(trace.StatusCode.ERROR, span.error)
        made.end(span.end_ms * 10**6)

    def _flush_on_leaving(self) -> None:
        self._leaving.wait()
        self._provider.force_flush()
        self._stop_waiting.set()

    def _leave(self) -> None:
        self._stop_waiting.clear()
        if time.monotonic() - self._complaints.latest > FAILING_FOR_S:
            self._leaving.set()
            self._stop_waiting.wait(EXIT_WAIT_S)


def _batching(exporter: SpanExporter, env: Mapping[str, str]) -> BatchSpanProcessor:
    """Where an argument is None, the SDK reads its variable."""
    delay = None if env.get("OTEL_BSP_SCHEDULE_DELAY") else SEND_EVERY_MS
    queue = env.get("OTEL_BSP_MAX_QUEUE_SIZE", "").strip()
    is_ours = queue.isdecimal() and not env.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE")
    batch = min(int(queue), BATCH_SPANS) if is_ours else None
    return BatchSpanProcessor(exporter, schedule_delay_millis=delay, max_export_batch_size=batch)


def _context(place: Place) -> trace.SpanContext:
    return trace.SpanContext(place.trace_id, place.span_id, True, trace.TraceFlags(int(bool(place.sampled))))


def _resource(env: Mapping[str, str]) -> Resource:
    named = env.get("OTEL_SERVICE_NAME") or OTELResourceDetector().detect().attributes.get(SERVICE_NAME)
    return Resource.create({SERVICE_NAME: named or "agentctl"})


def pipeline_for(env: Mapping[str, str], notify: Callable[[str], None]) -> Pipeline:
    """One for the whole process, however many runs it drives."""
    key = tuple(sorted(f"{name}={value}" for name, value in env.items() if name.startswith("OTEL_")))
    if key not in _pipelines:
        _pipelines[key] = Pipeline(_exporter(env, notify), env)
    return _pipelines[key]


def _exporter(env: Mapping[str, str], notify: Callable[[str], None]) -> SpanExporter:
    protocol, endpoint = setting(env, "PROTOCOL") or "http/protobuf", setting(env, "ENDPOINT")
    headers = dict(parse_env_headers(setting(env, "HEADERS"), liberal=True))
    is_direct = is_loopback(urlsplit(endpoint if "://" in endpoint else f"//{endpoint}").hostname or "")
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        options: Any = (("grpc.enable_http_proxy", 0),) if is_direct else None
        return grpc.OTLPSpanExporter(endpoint, headers=headers, channel_options=options)
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    if protocol != "http/protobuf":
        notify(f"The OTLP protocol {protocol!r} isn't supported, so http/protobuf is used. The other choice is grpc.")
    if not endpoint.lower().startswith(("http://", "https://")):
        notify("No span can be sent: the OTLP endpoint must begin with http:// or https://.")
    if not env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip():
        endpoint = endpoint.removesuffix("/") + "/v1/traces"
    session = None
    if is_direct and any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in env):
        import requests

        session = requests.Session()
        session.trust_env = False
    return http.OTLPSpanExporter(endpoint, headers=headers, session=session)
