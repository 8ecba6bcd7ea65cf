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
Files = Annotated[
    list[str] | None, typer.Option("--file", "-f", metavar="FILE", help="Attach text, an image or a PDF; repeatable.")
]
NewId = Annotated[
    str | None, typer.Option("--id", metavar="ID", help="Name the session, which makes it safe to repeat.")
]


def first_message(prompt: str | None, stdin: bool | None, images: Images, files: Files) -> UserMessage:
    attached = load_images(_paths(images))  # A wrong path is found before stdin is awaited.
    return UserMessage(*prompt_and_context(prompt, stdin), attached).with_files(_paths(files))


def later_message(message: str | None, images: Images = None, files: Files = None) -> UserMessage | None:
    if message is None:
        if images or files:
            raise UsageError(f"{'An image' if images else 'A file'} needs a message to go with it.")
        return None
    return UserMessage(text_of(message), images=load_images(_paths(images))).with_files(_paths(files))


def _paths(names: list[str] | None) -> list[Path]:
    return [Path(name) for name in names or ()]


def text_of(argument: str) -> str:
    """A dash stands for stdin."""
    return check_text(prompt_and_context(argument, None)[0] if argument == "-" else argument)
