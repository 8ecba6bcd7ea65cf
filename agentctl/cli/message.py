"""A user's message, from a command's arguments and stdin."""

from pathlib import Path
from typing import Annotated

import typer

from agentctl.terminal.stdin import prompt_and_context
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.request import UserMessage, check_text, load_images

PromptArgument = Annotated[str | None, typer.Argument(metavar="[PROMPT]", help="With none, or -, stdin is the prompt.")]
StdinFlag = Annotated[
    bool | None, typer.Option("--stdin/--no-stdin", help="Wait for stdin without limit, or don't read it.")
]
Images = Annotated[list[str] | None, typer.Option("--image", "-i", metavar="FILE", help="Attach an image; repeatable.")]
NewId = Annotated[
    str | None, typer.Option("--id", metavar="ID", help="Name the session, which makes it safe to repeat.")
]


def first_message(prompt: str | None, stdin: bool | None, images: list[str] | None) -> UserMessage:
    attached = load_images([Path(each) for each in images or ()])  # A wrong path is found before stdin is awaited.
    return UserMessage(*prompt_and_context(prompt, stdin), attached)


def later_message(message: str | None, images: list[str] | None = None) -> UserMessage | None:
    if message is None:
        if images:
            raise UsageError("An image needs a message to go with it.")
        return None
    return UserMessage(text_of(message), images=load_images([Path(each) for each in images or ()]))


def text_of(argument: str) -> str:
    """A dash stands for stdin."""
    return check_text(prompt_and_context(argument, None)[0] if argument == "-" else argument)
