import json

import pytest

from agentctl_core.wire.errors import classify, in_stream


def failure(status, error, now=0, **headers):
    body = error if isinstance(error, bytes) else json.dumps({"error": error}).encode()
    return classify(status, {name.replace("_", "-"): value for name, value in headers.items()}, body, now)


def quota(name):
    return {"message": "Check your plan and billing.", "details": [{"violations": [{"quotaId": name}]}]}


@pytest.mark.parametrize(
    ("status", "error", "kind", "retryable"),
    [
        (401, "who?", "auth", False),
        (403, b"", "auth", False),
        (400, {"details": [{"reason": "API_KEY_INVALID"}]}, "auth", False),
        (400, "Incorrect API key provided", "auth", False),
        (402, "pay", "quota", False),
        (429, {"type": "insufficient_quota"}, "quota", False),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "quota", False),
        (400, "Your credit balance is too low", "quota", False),
        (429, quota("RequestsPerDayPerProject"), "quota", False),
        (429, quota("RequestsPerMinute"), "rate_limit", True),
        (429, "Too many tokens a minute: reduce the length of the messages", "rate_limit", True),
        (400, "Prompt is too long: 9 > 8", "context_overflow", False),
        (400, {"code": "context_length_exceeded"}, "context_overflow", False),
        (400, "The input token count (9) exceeds the maximum (8)", "context_overflow", False),
        (500, "the request exceeds the available context size", "context_overflow", False),
        (400, "The context window of 8 was exceeded", "context_overflow", False),
        (400, "the input token count is 9 but model only supports up to 8", "context_overflow", False),
        (400, "Range of input length should be [1, 8]", "context_overflow", False),
        (429, "Request too large on tokens per min (TPM): Limit 5, Requested 9.", "context_overflow", False),
        (413, b"<h1>Too large</h1>", "context_overflow", False),
        (400, "call_id: string too long", "invalid_request", False),
        (404, "no such model", "invalid_request", False),
        (307, b"", "invalid_request", False),
        (400, {"code": "tool_use_failed"}, "server", True),
        (408, b"", "timeout", True),
        (409, b"[" * 5000, "server", True),
        (529, b"\xff", "server", True),
    ],
)
def test_kinds(status, error, kind, retryable):
    got = failure(status, error)
    assert (got.kind, got.retryable) == (kind, retryable)


def test_the_server_can_overrule_the_status():
    assert failure(400, "x", x_should_retry="true").retryable
    assert not failure(500, "x", x_should_retry="false").retryable


@pytest.mark.parametrize(
    ("headers", "hint"),
    [
        ({"retry_after_ms": "250", "retry_after": "9"}, 250),
        ({"retry_after_ms": "0", "retry_after": "1.5"}, 1500),
        ({"retry_after": "0"}, 0),
        ({"retry_after": "Thu, 01 Jan 1970 00:01:00 GMT"}, 50_000),
        ({"retry_after": "Thu, 01 Jan 1970 00:00:01 GMT"}, 0),
        ({"retry_after": "1e999"}, 365 * 86_400_000),
        *(({"retry_after": odd}, 7000) for odd in ("", "soon", "nan", "-1", "Thu, 01 Jan 99999 00:00:00 GMT")),
    ],
)
def test_delay_hints(headers, hint):
    assert failure(429, {"details": [{"retryDelay": "7s"}]}, now=10, **headers).retry_after_ms == hint


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'[{"error": {"message": "a", "metadata": {"raw": "b"}}}]', "a: b"),
        (b'{"detail": "a\\u001b[2J\\n\\ud800"}', "a [2J \ufffd"),
        (b'{"detail": [1]}', '{"detail": [1]}'),
        (b"x" * 100_000, "x" * 2000 + "…"),
        (b"", "no reason was given"),
    ],
    ids=range(5),
)
def test_the_message_is_one_short_printable_line(body, message):
    assert failure(400, body).message == f"HTTP 400: {message}"


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"type": "overloaded_error"}, "server"),
        ({"type": "rate_limit_error"}, "rate_limit"),
        ({"type": "authentication_error"}, "auth"),
        ({"type": "invalid_request_error"}, "invalid_request"),
        ({"status": "DEADLINE_EXCEEDED"}, "timeout"),
        ({"code": "402"}, "quota"),
        ("it broke", "server"),
    ],
)
def test_errors_with_no_status(error, kind):
    assert in_stream({"error": error}).kind == kind


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("try again in 1m26.4s.", 86_400),
        ("try again in 20ms", 20),
        ("retry after 2 seconds", 2000),
        ("retry in May", None),
    ],
)
def test_a_delay_that_only_the_message_names(words, hint):
    error = {"code": "rate_limit_exceeded", "message": f"Please {words}"}
    assert failure(429, error).retry_after_ms == in_stream(error).retry_after_ms == hint
