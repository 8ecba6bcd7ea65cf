"""Plans a sandbox for a session's commands, and proves that this machine can enforce it. `confine` applies it."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from attrs import evolve, frozen

from agentctl_core.messages import ToolResult
from agentctl_shell.errors import UsageError
from agentctl_shell.process.git_files import GitFiles, find_git_files

PROBE_SECONDS = 30.0
SHARED_MEMORY = Path("/dev/shm")

_REMEDY = "Run agentctl in a container or virtual machine that confines it, with --sandbox off."

# Where programs keep logins: in the home folder, in the config folder, and wherever these variables say.
_HOME_CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".password-store", ".local/share/keyrings", ".vault-token"),
    *(".aws", ".azure", ".kube", ".oci", ".docker/config.json", ".terraform.d/credentials.tfrc.json", ".s3cfg"),
    *(".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".pgpass", ".my.cnf"),
    *(".cache/huggingface/token", ".codex/auth.json", ".claude/.credentials.json", ".mozilla"),
    *(".bash_history", ".zsh_history"),
)
_CONFIG_CREDENTIALS = ("gcloud", "gh", "glab-cli", "git/credentials", "rclone", "sops", "google-chrome", "chromium")
_CREDENTIAL_VARIABLES = (
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("AZURE_CONFIG_DIR", "CLOUDSDK_CONFIG", "GH_CONFIG_DIR", "GNUPGHOME", "KUBECONFIG", "NETRC", "PGPASSFILE"),
)
# These programs fail, or warn at length, when their cache in the home folder is read-only.
_CACHE_VARIABLES = ("PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache", "YARN_CACHE_FOLDER", "GOCACHE", "CCACHE_DIR")

_REFUSED = re.compile(r"read-only file system|permission denied|not permitted|resource busy|EROFS|EACCES|EPERM", re.I)
_UNREACHABLE = re.compile(
    r"unreachable|name resolution|not resolve|not known|(?:failed to|n't|not) connect|connection refused"
    r"|EAI_AGAIN|ENOTFOUND|ECONNREFUSED|ENETUNREACH",
    re.I,
)


@frozen
class Sandbox:
    writable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    protected: tuple[Path, ...]
    network: bool
    # With namespaces, where commands see the session's temporary folder. It is short, as a socket's path must be.
    mount_point: Path | None
    git_files: GitFiles  # those that no mount can protect
    shared_memory: bool = False  # whether commands may write the machine's own /dev/shm

    @property
    def notice(self) -> str:
        """What the user should know that this machine doesn't enforce, if anything."""
        if self.mount_point:
            return ""
        return (
            "This machine allows no user namespaces. Sandboxed commands can still change the modes and times of "
            "files outside the workspace, and the config files inside it. "
            "A change to git's hooks or config is taken back after the command, not prevented."
        )

    def plan(self, temporary: Path, servers: Sequence[str] = ()) -> dict[str, Any]:
        """The arguments of `confine`."""
        return {
            "temporary": os.fsencode(temporary),
            "mount_point": self.mount_point and os.fsencode(self.mount_point),
            "writable": [os.fsencode(path) for path in (*self.writable, *[SHARED_MEMORY] * self.shared_memory)],
            "hidden": [os.fsencode(path) for path in self.hidden],
            "protected": [os.fsencode(path) for path in self.protected],
            "network": self.network,
            "servers": list(servers),
        }

    def variables(self, temporary: Path) -> dict[str, str]:
        seen = self.mount_point or temporary
        return {"TMPDIR": str(seen)} | {name: str(seen / ".cache" / name.lower()) for name in _CACHE_VARIABLES}

    def explain(self, result: ToolResult, put_back: Sequence[Path] = ()) -> ToolResult:
        """Add what the sandbox forbids to a failure that looks like its work, so that the model stops trying."""
        notes = [f"Its change to {', '.join(map(str, put_back))} was taken back."] if put_back else []
        failure = result.output if result.outcome == "error" else ""
        if is_refused := _REFUSED.search(failure):
            places = " and ".join(filter(None, (", ".join(map(str, self.writable)), "$TMPDIR")))
            notes.append(f"It may write only in {places}, never git's hooks or config. Credentials are hidden.")
        # Without a network namespace, the socket itself is refused.
        if not self.network and (_UNREACHABLE.search(failure) or (is_refused and not self.mount_point)):
            local = ", and reaches only its own servers and those started with background: true"
            notes.append(f"It has no network{local if self.mount_point else ''}.")
        if not notes:
            return result
        lead = "The command ran in a sandbox." if put_back else "The command ran in a sandbox, which may be the cause."
        return evolve(result, output=f"{result.output}\n[{lead} {' '.join(notes)}]".lstrip("\n"))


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
    folders, own = _resolved(writable), _resolved(hidden)
    if clash := _first_inside(folders, own):
        raise UsageError(f"The sandbox hides {clash[1]}, so commands can't work in {clash[0]}. Use another folder.")
    # To work in a folder of credentials, or to add it, is to ask that it be seen.
    secret = _resolved([*own, *(path for path in _credentials(env) if not _first_inside(folders, [path]))])
    changeable = folders if mode == "workspace" else ()
    git_files = _resolved(find_git_files(changeable))
    free = [path for path in (SHARED_MEMORY.resolve(), Path("/var/tmp")) if not _first_inside(folders, [path])]
    mount_point = next(filter(Path.is_dir, free), Path("/mnt"))
    absent = GitFiles(path for path in git_files if not os.path.exists(path))
    sandbox = Sandbox(changeable, secret, _resolved([*protected, *git_files]), network, mount_point, absent)
    if not (no_mounts := _probe(sandbox)):
        return sandbox
    shared_memory = bool(changeable) and not _first_inside(secret, [SHARED_MEMORY])
    sandbox = evolve(sandbox, mount_point=None, shared_memory=shared_memory, git_files=GitFiles(git_files))
    if failure := _probe(sandbox):
        raise UsageError(f"--sandbox can't be enforced on this machine: {failure}. {_REMEDY}")
    if clash := _first_inside(secret, changeable):
        remedy = "Set AGENTCTL_HOME to a folder outside" if clash[0] in own else "Move it out of"
        raise UsageError(
            f"The sandbox can't hide {clash[0]} inside {clash[1]} without user namespaces ({no_mounts}). "
            f"{remedy} the workspace."
        )
    return sandbox


def _credentials(env: Mapping[str, str]) -> list[Path]:
    """Those that exist, resolved. A job may have another HOME than its user's, from which ssh still reads."""
    import pwd

    homes = [Path(env["HOME"])] if env.get("HOME") else []
    with suppress(KeyError):
        homes.append(Path(pwd.getpwuid(os.geteuid()).pw_dir))
    configs = [*(home / ".config" for home in homes), *map(Path, filter(None, [env.get("XDG_CONFIG_HOME")]))]
    paths = [
        *(home / name for home in homes for name in _HOME_CREDENTIALS),
        *(config / name for config in configs for name in _CONFIG_CREDENTIALS),
        *(Path(path) for name in _CREDENTIAL_VARIABLES for path in env.get(name, "").split(":") if path),
    ]
    return [path.resolve() for path in paths if os.path.isfile(path) or os.path.isdir(path)]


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
            plan = sandbox.plan(Path(scratch).resolve())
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
