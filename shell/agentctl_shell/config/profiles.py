"""The profiles that ship with agentctl. A user's profile of the same name replaces one."""

from agentctl_core.util.json import Json
from agentctl_shell.config.validators import advice, quoted
from agentctl_shell.errors import UsageError

SHIPPED: dict[str, Json] = {
    "coder": {
        "description": "Changes code and checks the change",
        "system": (
            "You are a careful programmer. Read the code before you change it, follow its conventions, and make the "
            "smallest change that does the job. Run the tests if you can. End with what you changed and what you "
            "did not check."
        ),
    },
    "reviewer": {
        "description": "Reviews code and changes nothing",
        "system": (
            "You review code and change nothing. Read enough to be sure. Report real faults, the worst first, each "
            "with its file, line and a remedy. If you find none, say so."
        ),
        "tools": ["read", "search"],
        "deny": ["write", "edit", "bash"],
    },
    "analyst": {
        "description": "Answers questions from files and data",
        "system": (
            "You answer questions from the files and data at hand. Compute figures with a command instead of "
            "estimating them, and leave the data as it is. Give the answer first, then its sources and its limits."
        ),
        "tools": ["read", "search", "shell"],
    },
}


def profile_options(name: str, configured: Json, flag: str = "--agent") -> Json:
    """The options that a profile's name stands for."""
    profiles = SHIPPED | configured
    if name not in profiles:
        raise UsageError(f"There is no profile {quoted(name)}. {advice(name, profiles)}")
    if "url" in profiles[name]:
        raise UsageError(f"{quoted(name)} is a remote agent: `delegate` can reach it, but {flag} can't run it.")
    return {key: value for key, value in profiles[name].items() if key != "description"}
