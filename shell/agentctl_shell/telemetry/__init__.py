"""OpenTelemetry spans, made from a run's events.

It may import `runtime` and all below. Unless an OTLP endpoint is set, only `variables` is loaded. Read `spans` first.
"""
