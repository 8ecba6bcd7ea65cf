"""`tools`, `models` and `doctor`: what is available, and whether it works."""

from typing import Annotated

import typer
from attrs import asdict

from agentctl.cli.context import Given, with_environment
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put, tell
from agentctl.views.formats import jsonl
from agentctl.views.text.escape import one_line, printable
from agentctl_shell.sessions import discovery
from agentctl_shell.sessions.doctor import diagnose

JsonLines = Annotated[bool, typer.Option("--json", help="One JSON object a line.")]
_CONFIG = ("config", "workspace", "trust", "agent")


@with_run_options(only=(*_CONFIG, "tools", "mcp_config", "tools_from", "output_dir", "plan"))
def tools(
    *,
    every: Annotated[bool, typer.Option("--all", help="Also those that are offered only when named.")] = False,
    json: JsonLines = False,
    given: Given,
) -> None:
    """List the tools that a run with these options would offer."""
    specs = with_environment(
        given, lambda host: discovery.offered_tools(host, {**given, **({"tools": ["*"]} if every else {})})
    )
    if json:
        fields = ("name", "category", "effect", "description", "schema")
        return put(jsonl.encode({name: getattr(spec, name) for name in fields} for spec in specs))
    names, categories = (max((len(getattr(spec, name)) for spec in specs), default=0) for name in ("name", "category"))
    for spec in specs:
        category = one_line(spec.category, 64)
        put(f"{spec.name:<{names}}  {category:<{categories}}  {spec.effect:<10}  {one_line(spec.description, 100)}\n")


@with_run_options(only=(*_CONFIG, "model", "base_url"))
def models(
    provider: Annotated[
        str | None, typer.Argument(metavar="[PROVIDER]", help="By default, that of your model.")
    ] = None,
    *,
    json: JsonLines = False,
    given: Given,
) -> None:
    """List a provider's models, as names for -m."""
    names = with_environment(given, lambda host: discovery.provider_models(host, given, provider))
    if not names:
        tell("The provider lists no models. A server of your own may need one pulled or loaded first.")
    put(jsonl.encode({"model": name} for name in names) if json else "".join(f"{one_line(n, 500)}\n" for n in names))


@with_run_options(only=(*_CONFIG, "model", "base_url", "store", "mcp_config", "tools_from", "sandbox"))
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
