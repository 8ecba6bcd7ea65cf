import pytest

from agentctl.worker.activity import wait_s
from agentctl_shell.sessions.remote.workflow import MAX_WAITS, Job


@pytest.mark.parametrize(
    ("status", "hint_ms", "waits", "waited_s", "expected"),
    [
        ("unavailable", None, 0, 0, 15),
        ("unavailable", None, 2, 45, 60),
        ("unavailable", None, 9, 2000, 600),
        ("unavailable", None, 9, 3590, 10),
        ("unavailable", None, 10, 3600, 0),
        ("unavailable", 90_000, 5, 0, 90),
        ("unavailable", 0, 0, 0, 1),
        ("unavailable", 3_600_001, 0, 0, 0),
        ("unavailable", 1000, MAX_WAITS, 200, 0),
        ("failed", 1000, 0, 0, 0),
    ],
)
def test_the_wait_for_a_provider_is_bounded(status, hint_ms, waits, waited_s, expected):
    finished = {"status": status, "error": {} if hint_ms is None else {"retry_after_ms": hint_ms}}
    assert wait_s(finished, Job("s", "order", 15, waits, waited_s), 3600) == expected
