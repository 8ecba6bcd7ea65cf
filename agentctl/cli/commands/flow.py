"""`agentctl flow`."""

import os
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

import typer

from agentctl.batch.pool import DEFAULT_JOBS, Plan, Watcher
from agentctl.batch.progress import MAX_NAMED, counts, way_on, ways_on
from agentctl.cli.commands.batch import Bar, Interrupt, Jobs, workers_at
from agentctl.cli.commands.worker import DEFAULT_QUEUE, TaskQueue, Temporal
from agentctl.cli.context import Given, rendered, store_options, with_sessions, working_folder
from agentctl.cli.foreground import QuietFlag, Style
from agentctl.cli.message import NewId
from agentctl.cli.options import with_run_options
from agentctl.flows.checks import Ready, check_flow
from agentctl.flows.file import INPUT, Flow, Step, read_flow
from agentctl.flows.names import variables
from agentctl.flows.run import FlowResult, FlowRun
from agentctl.terminal.console import tell
from agentctl.terminal.display import Display
from agentctl.terminal.stdin import prompt_and_context
from agentctl.views.formats import jsonl
from agentctl.views.text.escape import loggable, printable
from agentctl.views.text.next_steps import cause, explain
from agentctl_core.util.json import Json
from agentctl_shell.config.validators import quoted
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.request import session_id
from agentctl_shell.sessions.service import Sessions


@with_run_options(without=("reset_rules", "one_turn"))
def flow(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The flow, in TOML or JSON.")],
    input: Annotated[str | None, typer.Argument(metavar="[INPUT]", help="Its {{input}}, or else stdin is.")] = None,
    *,
    session: NewId = None,
    var: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Set a variable; repeatable.")] = None,
    jobs: Jobs = DEFAULT_JOBS,
    temporal: Temporal = None,
    task_queue: TaskQueue = DEFAULT_QUEUE,
    json: Annotated[bool, typer.Option("--json", help="Print the steps' events instead of the output.")] = False,
    quiet: QuietFlag = False,
    given: Given,
) -> None:
    """Run the steps of a file in order. Repeat it to go on from where it stopped."""
    id, read, named = session_id(session), read_flow(file, os.environ, working_folder()), _named(var or [])
    values = variables(read, named, _input(read, named, input))
    plan = Plan(given, jobs, workers=workers_at(temporal, task_queue, given))

    async def run(sessions: Sessions) -> int:
        steps = await check_flow(sessions, read, values, given)
        if session is None and not quiet:
            tell(f"This is the flow {id}. To go on with it later, repeat the command with --id {id}")
        return await _Shown(sessions, id, plan, Style(json, 0, quiet)).show(read, steps, values)

    raise typer.Exit(with_sessions(given, run, to_start=True))


def _named(pairs: list[str]) -> dict[str, str]:
    for pair in (pair for pair in pairs if "=" not in pair):
        raise UsageError(f"--var takes NAME=VALUE, not {quoted(pair)}.")
    return dict(pair.split("=", 1) for pair in pairs)


def _input(read: Flow, named: Json, argument: str | None) -> str | None:
    is_wanted = argument is None and read.takes_input and INPUT not in named and not os.isatty(0)
    if not (is_wanted or argument == "-"):
        return argument
    return prompt_and_context("", argument == "-" or None)[1] or None


class _Shown:
    """A step is shown as `run` shows a run, and one with several items as `batch` shows those."""

    def __init__(self, sessions: Sessions, id: str, plan: Plan, style: Style) -> None:
        self._sessions, self._given, self._style = sessions, plan.options, style
        self._run = FlowRun(sessions, id, plan, self._watch)
        self._interrupt = Interrupt(self._run.cancel)

    async def show(self, read: Flow, steps: list[Ready], values: Json) -> int:
        stdout = self._interrupt.stdout
        try:
            result = await self._run.outcome(read, steps, values)
            if result.text and not self._style.json:
                stdout.write(((printable(result.text) if stdout.is_terminal else result.text) + "\n").encode())
        finally:
            await self._interrupt.drain()
        await self._explain(result)
        return result.exit_code or self._interrupt.exit_code

    @contextmanager
    def _watch(self, step: Step, count: int) -> Iterator[Watcher]:
        style, stdout = self._style, self._interrupt.stdout
        if not (style.quiet or style.json):
            tell(f"Step {step.id}")
        if count == 1:
            display = Display(stdout, style, self._sessions.environment.env)
            with closing(display), self._interrupt.own_stdout():
                display.open(structured=True, with_prompt=False)  # Only the flow's output goes to stdout.
                reviewer = display.reviewer(on_no_answer=lambda: self._run.cancel("shutdown"))
                review = (lambda _, ask: reviewer(ask)) if reviewer else None
                yield Watcher(lambda line: display.tell(rendered(line, self._given)), display, review)
            return
        with closing(Bar(count, self._given, style.quiet or style.json)) as bar, self._interrupt.own_stdout():
            on_events = (lambda events: stdout.write(jsonl.encode(events))) if style.json else None
            yield Watcher(bar.tell, on_events, tally=bar.tally)
        if not (style.quiet or style.json):
            tell(f"  {counts(bar.tally)}")

    async def _explain(self, result: FlowResult) -> None:
        is_durable, finding = self._sessions.environment.store.durable, shlex.join(store_options(self._given))
        for ended in [each for each in result.unfinished if each.status != "skipped"][:MAX_NAMED]:
            finished = {name: getattr(ended, name) for name in ("session", "status", "text", "error", "limit")}
            lines = [cause(finished)]
            if ended.status == "paused":
                state = await self._sessions.state(ended.session)
                lines = explain(finished, state, options=finding, resumable=is_durable)
            tell(loggable(f"{ended.session}: {ended.status}. " + "\n".join(lines)).rstrip())
        if result.exit_code and is_durable:
            for line in ways_on(map(way_on, result.unfinished)):
                tell(line)
