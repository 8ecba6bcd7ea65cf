"""The choices that this release makes for every run, as data.

A run records its policy with its settings. A recording from before a choice existed has that field's empty value, so it
replays as it ran, and a session that is resumed takes on `CURRENT`. A plain bug gets no field here: it is just mended.
"""

from attrs import frozen


@frozen
class Policy:
    # Calls
    guarded_paths: tuple[str, ...] = ()  # A change there asks, unless an allow rule names the path.
    harmless_forms: tuple[str, ...] = ()  # What a command may gain and still be allowed: see `permissions.harmless`.
    harmless_variables: tuple[str, ...] = ()
    loose_types: tuple[str, ...] = ()  # The types that an argument is read as, if it has no other reading.
    doubtful_outcomes: tuple[str, ...] = ()  # A write that ends so isn't repeated without a decision.

    # Replies
    answer_retries: int = 0  # How often a reply that is no answer goes back. With none, any reply is an answer.
    longest_cycle: int = 0  # The most turns in a cycle that counts as repeating.
    kept_share: float = 0  # The share of the window in which a compaction keeps the user's own words.
    least_credible_tokens: int = 0  # A smaller count of input that stops growing is a miscount, not lost input.

    # Endings
    shutdown_causes: tuple[str, ...] = ()  # These stop a run, but leave its questions waiting.
    grace_ms: int = 0  # How long after a cancellation the after_run hooks may take.


CURRENT = Policy(
    guarded_paths=(".git",),
    harmless_forms=("redirection", "cd", "timeout", "head", "tail", "wc", "grep", "sort"),
    harmless_variables=(
        *("CI", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "COLUMNS", "LINES", "TZ", "LANG", "LC_ALL"),
        *("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED", "RUST_BACKTRACE"),
    ),
    loose_types=("null", "boolean", "integer", "number", "array", "object"),
    doubtful_outcomes=("timeout", "cancelled"),
    answer_retries=2,
    longest_cycle=3,
    kept_share=0.05,
    least_credible_tokens=1000,
    shutdown_causes=("sigterm", "sighup", "sigpipe", "shutdown"),
    grace_ms=5000,
)
