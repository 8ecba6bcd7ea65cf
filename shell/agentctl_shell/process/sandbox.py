"""Plans a sandbox for a session's commands, and proves that this machine can enforce it. `confine` applies it."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from attrs import evolve, frozen

from agentctl_shell.errors import UsageError

PROBE_SECONDS = 30.0

_REMEDY = "Run agentctl in a container or virtual machine that confines it, with --sandbox off."


@frozen
class Sandbox:
    writable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    protected: tuple[Path, ...]
    network: bool
    mounts: bool  # whether a mount namespace backs up Landlock

    @property
    def notice(self) -> str:
        """What the user should know that this machine doesn't enforce, if anything."""
        if self.mounts:
            return ""
        return (
            "This machine allows no user namespaces. Sandboxed commands can still change the modes and times of "
            "files outside the workspace, and the config files inside it."
        )

    def for_call(self) -> dict[str, Any]:
        """The arguments of `confine`, with the name of a new scratch folder."""
        import tempfile

        scratch = Path(tempfile.gettempdir(), f"agentctl-{os.urandom(12).hex()}").resolve()
        if any(scratch.is_relative_to(path) for path in self.hidden):
            scratch = Path("/tmp", scratch.name).resolve()
        return {
            "scratch": os.fsencode(scratch),
            "writable": [os.fsencode(path) for path in self.writable],
            "hidden": [os.fsencode(path) for path in self.hidden],
            "protected": [os.fsencode(path) for path in self.protected],
            "network": self.network,
            "mounts": self.mounts,
        }


def make_sandbox(
    mode: Literal["read-only", "workspace"],
    *,
    writable: Sequence[Path],
    hidden: Sequence[Path],
    protected: Sequence[Path] = (),
    network: bool = False,
    env: Mapping[str, str] = os.environ,
) -> Sandbox:
    """The strongest sandbox that works here. Raises UsageError if none keeps the mode's promises."""
    if sys.platform != "linux":
        raise UsageError(f"--sandbox needs Linux. {_REMEDY}")
    folders, secret = _resolved(writable), _resolved(hidden)
    if clash := _first_inside(folders, secret):
        raise UsageError(f"The sandbox hides {clash[1]}, so commands can't work in {clash[0]}. Use another folder.")
    sandbox = Sandbox(folders if mode == "workspace" else (), secret, _resolved(protected), network, mounts=True)
    if not (no_mounts := _probe(sandbox)):
        return sandbox
    sandbox = evolve(sandbox, mounts=False)
    if failure := _probe(sandbox):
        raise UsageError(f"--sandbox can't be enforced on this machine: {failure}. {_REMEDY}")
    if clash := _first_inside(secret, sandbox.writable):
        raise UsageError(
            f"The sandbox can't hide {clash[0]} inside {clash[1]} without user namespaces ({no_mounts}). "
            "Set AGENTCTL_HOME to a folder outside the workspace."
        )
    return sandbox


def _resolved(paths: Sequence[Path]) -> tuple[Path, ...]:
    return tuple(sorted({path.resolve() for path in paths}))


def _first_inside(inner: Sequence[Path], outer: Sequence[Path]) -> tuple[Path, Path] | None:
    return next(((path, folder) for path in inner for folder in outer if path.is_relative_to(folder)), None)


def _probe(sandbox: Sandbox) -> str:
    """Confine a process that then checks its limits. Returns what went wrong, or nothing."""
    import marshal
    import subprocess
    import tempfile

    from agentctl_shell.process import launcher

    try:
        with tempfile.TemporaryDirectory(prefix="agentctl-") as scratch:
            plan = sandbox.for_call() | {"scratch": os.fsencode(os.path.realpath(scratch))}
            probe = subprocess.run(
                launcher.python_command("confine"),
                input=marshal.dumps(plan),
                capture_output=True,
                env=launcher.python_environment(),
                timeout=PROBE_SECONDS,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if probe.returncode == 0:
        return ""
    return probe.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit code {probe.returncode}"
