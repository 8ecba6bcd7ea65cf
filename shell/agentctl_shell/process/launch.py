"""Where and how a session's processes start."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from agentctl_shell.redaction import Redactor

if TYPE_CHECKING:
    from agentctl_shell.process.sandbox import Sandbox

# Nobody is at a terminal. An editor that changes nothing lets git keep the message that it proposes.
_EDITORS = ("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "HGEDITOR", "SVN_EDITOR", "KUBE_EDITOR")
_PAGERS = ("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER", "AWS_PAGER", "SYSTEMD_PAGER")
_UNATTENDED = dict.fromkeys(_EDITORS, "true") | dict.fromkeys(_PAGERS, "cat")
# These yield to the user's own values, with which a script may be answering the prompts.
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "GH_PROMPT_DISABLED": "1",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
}


class Launch:
    def __init__(
        self, workspace: Path, env: Mapping[str, str], redactor: Redactor, sandbox: "Sandbox | None" = None
    ) -> None:
        self.workspace, self.redactor, self.sandbox = workspace, redactor, sandbox
        self.env = env  # It is already free of keys.

    @cached_property
    def variables(self) -> dict[bytes, bytes]:
        """The environment of a tool's command, in which no program waits for an editor, a pager or a prompt."""
        variables = {**_NO_PROMPTS, **self.env, **_UNATTENDED, "PWD": str(self.workspace)}
        variables.pop("CDPATH", None)  # It would take `cd` elsewhere than the rules saw.
        return encoded(variables)


def encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
