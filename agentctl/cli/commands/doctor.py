"""`agentctl doctor`."""

import typer
from attrs import asdict

from agentctl.cli.commands.tools import CONFIG_OPTIONS, JsonLines
from agentctl.cli.context import Given
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put
from agentctl.views.formats import jsonl
from agentctl.views.text.escape import printable
from agentctl_shell.sessions.doctor import diagnose


@with_run_options(only=(*CONFIG_OPTIONS, "model", "base_url", "store", "mcp_config", "tools_from", "sandbox"))
def doctor(*, json: JsonLines = False, given: Given) -> None:
    """Check config, keys, the provider, the store and the extras. Exits 1 if a check fails."""
    findings = diagnose(given)
    if json:
        put(jsonl.encode(asdict(finding) for finding in findings))
    else:
        for each in findings:
            remedy = f"\n{'':<27}{each.remedy}" if each.remedy else ""
            put(printable(f"{each.status:<13} {each.check:<12} {each.detail}{remedy}\n"))
    raise typer.Exit(int(any(finding.status == "fail" for finding in findings)))
