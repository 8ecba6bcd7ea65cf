"""`agentctl models`."""

from typing import Annotated

import typer

from agentctl.cli.commands.tools import CONFIG_OPTIONS, JsonLines
from agentctl.cli.context import Given, with_sessions
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put, tell
from agentctl.views.formats import jsonl
from agentctl.views.text.escape import one_line


@with_run_options(only=(*CONFIG_OPTIONS, "model", "base_url"))
def models(
    provider: Annotated[
        str | None, typer.Argument(metavar="[PROVIDER]", help="By default, that of your model.")
    ] = None,
    *,
    json: JsonLines = False,
    given: Given,
) -> None:
    """List a provider's models, as names for -m."""
    names = with_sessions(given, lambda sessions: sessions.models(given, provider))
    if not names:
        tell("The provider lists no models. A server of your own may need one pulled or loaded first.")
    put(jsonl.encode({"model": name} for name in names) if json else "".join(f"{one_line(n, 500)}\n" for n in names))
