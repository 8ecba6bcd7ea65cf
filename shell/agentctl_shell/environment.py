"""What the process that runs a session brings to it."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import frozen

from agentctl_shell.runtime.executor import Reviewer
from agentctl_shell.stores.base import Store

if TYPE_CHECKING:
    from agentctl_shell.tools.python.decorators import PythonHook, PythonTool


@frozen
class Environment:
    store: Store
    env: Mapping[str, str]
    cwd: Path
    notify: Callable[[str], None]  # a line for a person, outside the events
    reviewer: Reviewer | None = None
    functions: "Sequence[PythonTool | PythonHook]" = ()  # which each run makes into tools and hooks of its own
    divert_stdout: Callable[[], None] | None = None  # called before a user's Python is loaded, which may print


def now() -> int:
    return time.time_ns() // 1_000_000


def new_session_id() -> str:
    return time.strftime("%Y%m%d-%H%M%S-", time.gmtime()) + os.urandom(4).hex()
