"""`run` and `resume`."""

from pathlib import Path
from typing import Annotated

import typer
from attrs import evolve

from agentctl.cli.context import Given, with_environment
from agentctl.cli.foreground import CoalesceMs, JsonFlag, QuietFlag, RecordFile, Style, present
from agentctl.cli.options import with_run_options
from agentctl.terminal.stdin import prompt_and_context
from agentctl_core.messages import Image
from agentctl_shell.config import named_workspace
from agentctl_shell.environment import Environment, new_session_id
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.catalog import newest
from agentctl_shell.sessions.request import Order
from agentctl_shell.stores.base import check_id

PromptArgument = Annotated[str | None, typer.Argument(metavar="[PROMPT]", help="With none, or -, stdin is the prompt.")]
StdinFlag = Annotated[
    bool | None, typer.Option("--stdin/--no-stdin", help="Wait for stdin without limit, or don't read it.")
]
Images = Annotated[list[str] | None, typer.Option("--image", "-i", metavar="FILE", help="Attach an image; repeatable.")]
NewId = Annotated[
    str | None, typer.Option("--id", metavar="ID", help="Name the session, which makes it safe to repeat.")
]


def load_images(files: list[str] | None) -> tuple[Image, ...]:
    if not files:
        return ()
    from agentctl_shell.images import MAX_IMAGES, load_image

    if len(files) > MAX_IMAGES:
        raise UsageError(f"One message takes up to {MAX_IMAGES} images.")

    return tuple(load_image(Path(file)) for file in files)


@with_run_options(without=("reset_rules",))
def run(
    prompt: PromptArgument = None,
    *,
    json: JsonFlag = False,
    coalesce: CoalesceMs = 0,
    quiet: QuietFlag = False,
    session: NewId = None,
    record: RecordFile = None,
    image: Images = None,
    stdin: StdinFlag = None,
    given: Given,
) -> None:
    """Run an agent until it ends or pauses."""
    session, images = new_session_id() if session is None else check_id(session), load_images(image)
    message, context = prompt_and_context(prompt, stdin)
    order = Order(session, given, True, message, context, images, record=Path(record) if record else None)
    raise typer.Exit(
        with_environment(
            given, lambda environment: present(environment, order, Style(json, coalesce, quiet)), to_start=True
        )
    )


@with_run_options(without=("ephemeral",))
def resume(
    session: Annotated[str | None, typer.Argument(metavar="ID", help="The session; leave it out with --last.")] = None,
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="Starts the next exchange; - is stdin.")
    ] = None,
    *,
    last: Annotated[bool, typer.Option("--last", help="The newest session of this workspace.")] = False,
    here: Annotated[bool, typer.Option("--here", help="Run a submitted session in this process.")] = False,
    json: JsonFlag = False,
    coalesce: CoalesceMs = 0,
    quiet: QuietFlag = False,
    record: RecordFile = None,
    image: Images = None,
    given: Given,
) -> None:
    """Continue a session."""
    if last and message is None:
        session, message = None, session
    if last == (session is not None):
        raise UsageError("Give either a session's id or --last. `agentctl sessions` lists them.")
    if image and message is None:
        raise UsageError("An image needs a message to go with it.")
    text = prompt_and_context(message, None)[0] if message == "-" else message
    order = Order("", given, message=text, images=load_images(image), record=Path(record) if record else None)

    async def go_on(environment: Environment) -> int:
        workspace = named_workspace(given.get("workspace"), environment.env, environment.cwd)
        named = session if session is not None else await newest(environment.store, workspace)
        style = Style(json, coalesce, quiet)
        if not here:
            return await present(environment, evolve(order, session=named), style)
        from agentctl_shell.sessions.reclaiming import RunHere

        return await present(environment, evolve(order, session=named), style, RunHere)

    raise typer.Exit(with_environment(given, go_on))
