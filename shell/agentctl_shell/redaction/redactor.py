"""Puts a mask in place of each secret.

There are two kinds. A *key* is one of agentctl's own, or a variable that the user named: it is redacted from all
text, the prompt and the model's replies too. The user's other secrets can only come in through a tool, so they are
redacted from what tools and hooks give back. Those are known by value, from the environment and from files such as
`.env`, or by their form.
"""

import codecs
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from agentctl_core.util.json import dumps
from agentctl_core.util.text import map_strings
from agentctl_shell.redaction import patterns, secret_files
from agentctl_shell.redaction.patterns import MASK, REACH, Span

MIN_NAMED_LENGTH = 4  # This holds for a variable that the user calls a secret, whatever it looks like.
BLOCK = 256 * 1024
SEARCH_DEPTH = 2  # How many folders below the workspace secret files are looked for before anything names them.


class Redactor:
    """The tools of one run share it, from several threads."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets: list[str] = []  # These are the keys, longest first.
        self.workspace = self.home = ""
        self._withheld: set[str] = set()
        self._values: frozenset[str] = frozenset()  # No value has a line end, so masking keeps line numbers.
        self._unread_env: Mapping[str, str] | None = None
        self._versions: dict[str, tuple[int, int] | None] = {}  # These are the secret files that have been read.
        self._lock = threading.RLock()
        self.add(*secrets)

    def add(self, *secrets: str) -> None:
        """Add keys of agentctl's own, which commands don't get."""
        keys = {key for secret in secrets if len(key := secret.strip()) >= patterns.MIN_LENGTH} - self._withheld
        self._withheld |= keys
        self._add_keys({key for key in keys if not patterns.is_placeholder(key)})

    def protect(self, env: Mapping[str, str], workspace: Path, names: Iterable[str] = ()) -> Self:
        """Cover the user's secrets too. The variables in `names` count as keys, but commands still get them."""
        self._add_keys({value for name in names if len(value := env.get(name, "").strip()) >= MIN_NAMED_LENGTH})
        self.workspace, self.home, self._unread_env = os.fspath(workspace), env.get("HOME", ""), env
        return self

    def _add_keys(self, keys: set[str]) -> None:
        if keys:
            self.secrets = sorted(keys.union(self.secrets), key=len, reverse=True)
            self._add_values(keys)

    def _add_values(self, values: Iterable[str]) -> None:
        with self._lock:
            for lines in map(str.splitlines, values):
                new = {line for line in lines if len(lines) == 1 or len(line.strip()) >= patterns.MIN_LENGTH}
                self._values |= {line.strip() for line in new if not line.startswith("-----")}

    # Keys

    def text(self, text: str) -> str:
        return _masked(text, _merged(_occurrences(text, self.secrets)), 0, len(text))

    def data(self, data: bytes) -> bytes:
        for secret in self.secrets:
            data = data.replace(secret.encode(errors="replace"), MASK.encode())
        return data

    def json(self, value: Any) -> Any:
        if not self.secrets:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(key): self.json(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.json(child) for child in value]
        return value

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """The environment for a tool or hook: without any variable that holds one of agentctl's own keys."""
        keys = self._withheld.intersection(self.secrets)

        def is_withheld(name: str, value: str) -> bool:
            if name == "AGENTCTL_STORE" and "@" in value:  # Its password may be too short to be a key.
                return True
            return any(key in value for key in keys) or (value in self._withheld and patterns.is_secret_name(name))

        return {name: value for name, value in env.items() if not is_withheld(name, value)}

    # All secrets

    def result(self, text: str, start: int = 0, end: int | None = None) -> str:
        """What a tool or hook gave back, or that part of it, without any secret."""
        return _masked(text, self.spans(text), start, len(text) if end is None else end)

    def rewritten(self, value: Any, original: object) -> Any:
        """A call's input after a hook's rewrite, without the secrets that the hook brought in."""
        known = dumps(original).decode()

        def redact(text: str) -> str:
            new = [(start, end) for start, end in self.spans(text) if text[start:end] not in known]
            return _masked(text, new, 0, len(text))

        return self.json(map_strings(value, redact))

    def spans(self, text: str) -> list[Span]:
        """Where the secrets are, in order."""
        if not text:
            return []
        self._look_around()
        return _merged([*_occurrences(text, self._values), *patterns.spans(text)])

    def settled_length(self, text: str) -> int:
        """How much of a text that is still growing can be shown: its end may be the start of a known value."""
        self._look_around()
        sizes = (size for value in self._values for size in range(4, len(value)) if text.endswith(value[:size]))
        return len(text) - max(sizes, default=0)

    def stream(self, blocks: Iterable[str]) -> Iterator[str]:
        """`result` for a text of any length, wherever the blocks cut it."""
        window, done = "", 0  # The part of the window before `done` has gone out, and stays as context.
        for block in blocks:
            window += block
            if len(window) - done >= 4 * REACH:
                spans, cut = self.spans(window), len(window) - REACH
                cut = next((end for start, end in spans if start < cut < end), cut)
                yield _masked(window, spans, done, cut)
                window, done = window[cut - REACH :], REACH
        yield self.result(window, done)

    def stream_bytes(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Bytes that aren't UTF-8 pass unchanged."""
        for text in self.stream(codecs.iterdecode(blocks, "utf-8", "surrogateescape")):
            yield text.encode(errors="surrogateescape")

    # Learning values

    def learn(self, paths: Iterable[str]) -> None:
        """Take the values from those of these files that are secret files, so that they are known in any form."""
        for path in filter(secret_files.is_secret_file, paths):
            with self._lock, suppress(OSError):
                known = self._versions.setdefault(path, None)
                status = os.stat(path)
                if known != (version := (status.st_size, status.st_mtime_ns)):
                    self._add_values(secret_files.values_in_file(path))
                    self._versions[path] = version

    def refresh(self, mention: str = "") -> None:
        """Catch up with what a command has changed, and with the secret files that `mention` names."""
        if self.workspace:
            self._look_around()
            named = secret_files.named_in(mention, self.workspace, self.home, only_secret=True) if mention else ()
            self.learn({*list(self._versions), *secret_files.near(self.workspace, 0), *named})

    def _look_around(self) -> None:
        """This waits for the first result, so that a run without tools pays nothing."""
        with self._lock:
            env, self._unread_env = self._unread_env, None
            if env is not None:
                self._add_values(value for each in env.items() for value in secret_files.values_in_variable(*each))
                self.learn(os.path.join(self.home, name) for name in secret_files.IN_HOME if self.home)
                self.learn(secret_files.near(self.workspace, SEARCH_DEPTH))


def blocks_of(data: bytes) -> Iterator[bytes]:
    return (data[at : at + BLOCK] for at in range(0, len(data), BLOCK))


def _occurrences(text: str, values: Iterable[str]) -> Iterator[Span]:
    for value in values:
        at = text.find(value)
        while at >= 0:
            yield at, at + len(value)
            at = text.find(value, at + len(value))


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _masked(text: str, spans: list[Span], start: int, end: int) -> str:
    pieces = []
    for first, last in spans:
        if last > start and first < end:
            pieces += [text[start:first], MASK]
            start = last
    return "".join(pieces) + text[start:end]
