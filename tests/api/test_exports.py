import agentctl
from support.programs import start_python


def test_the_public_names_are_these_and_no_others():
    names = "Agent AgentctlError Diverged Event FlowResult ItemResult Report Result Session SessionBusy"
    names += " ToolContext UsageError __version__"
    assert agentctl.__all__ == dir(agentctl) == [*names.split(), "coalesce", "collect", "hook", "replay", "tool"]
    assert all(getattr(agentctl, name) for name in agentctl.__all__)
    assert not hasattr(agentctl, "Runner")


def test_importing_the_package_imports_nothing_else(user):
    source = "import sys; before = set(sys.modules); import agentctl; print(*set(sys.modules) - before)"
    assert user.wait(start_python(user, source)).out == "agentctl\n"


def test_a_plain_run_loads_nothing_for_functions_or_servers(user):
    user.env["PYTHONPROFILEIMPORTTIME"] = "1"
    loaded = {line.rpartition("|")[2].strip() for line in user("run", "hi").err.splitlines()}
    assert "agentctl_shell.tools.python.plugins" in loaded
    assert not loaded & {
        "pydantic",
        "mcp",
        "cattrs",
        "agentctl.api",
        "agentctl_shell.tools.python.decorators",
    }
