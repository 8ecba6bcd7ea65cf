"""Gives a typer command the options of `run`, from their rows, and tells options from text."""

import inspect
import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand, TyperOption

from agentctl_core.util.json import well_formed
from agentctl_shell.config.options import OPTIONS, REPEATABLE, Option
from agentctl_shell.config.validators import NOT_UTF_8, quoted
from agentctl_shell.errors import UsageError

Returned = TypeVar("Returned")


class Command(TyperCommand):
    """Takes what can't be an option, such as "- add a test", as an argument. It refuses what isn't UTF-8."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for each in args:
            if well_formed(each) != each:
                raise UsageError(f"The argument {quoted(well_formed(each))} is not UTF-8. {NOT_UTF_8}")
        valued = [each for each in self.params if isinstance(each, TyperOption) and not each.is_flag]
        with_value = {flag for each in valued for flag in each.opts}
        options: list[str] = []
        arguments: list[str] = []
        words = iter(args)
        for word in words:
            if word == "--":
                arguments += words
            elif word in with_value or (re.fullmatch(r"-[A-Za-z]+", word) and _ends_in_flag(word, with_value)):
                if (value := next(words, None)) is None:
                    return super().parse_args(ctx, [word])  # It says that the value is missing.
                options += [word, value]
            elif re.match(r"--?[A-Za-z][\w-]*(=|\Z)", word) or (word[:2] in with_value and word[2:3].strip()):
                options.append(word)
            else:
                arguments.append(word)
        return super().parse_args(ctx, [*options, "--", *arguments] if arguments else options)


def _ends_in_flag(group: str, with_value: Collection[str]) -> bool:
    """Whether the next word is the value of the last flag, as in `-qm local` but not in `-mlocal`."""
    *first, last = (f"-{letter}" in with_value for letter in group[1:])
    return last and not any(first)


def with_run_options(
    *, only: Collection[str] | None = None, without: Collection[str] = ()
) -> Callable[[Callable[..., Returned]], Callable[..., Returned]]:
    """The command gets one keyword, `given`: the checked values of the options that were typed, by name."""
    if unknown := {*(only or ()), *without} - OPTIONS.keys():
        raise ValueError(f"not options: {sorted(unknown)}")
    chosen = [option for name, option in OPTIONS.items() if (only is None or name in only) and name not in without]

    def decorate(command: Callable[..., Returned]) -> Callable[..., Returned]:
        def with_given(**arguments: Any) -> Returned:
            typed = [(option, arguments.pop(option.name)) for option in chosen]
            given = {option.name: _value(option, raw) for option, raw in typed if raw is not None and raw != []}
            return command(**arguments, given=given)

        own = [each for each in inspect.signature(command, eval_str=True).parameters.values() if each.name != "given"]
        positional = [each for each in own if each.kind != each.KEYWORD_ONLY]
        common = [_parameter(option) for option in chosen if option.common and only is None]
        others = [_parameter(option) for option in chosen if not option.common or only is not None]
        ordered = [*positional, *common, *own[len(positional) :], *others]
        # Not functools.wraps: typer would follow __wrapped__ and resolve every annotation again.
        with_given.__name__, with_given.__doc__ = command.__name__, command.__doc__
        with_given.__annotations__ = {}
        with_given.__signature__ = inspect.Signature(ordered)  # type: ignore[attr-defined]
        return with_given

    return decorate


def _value(option: Option, raw: Any) -> Any:
    if option.kind == "bool":
        return raw
    if option.kind in REPEATABLE:
        return list(dict.fromkeys(item for each in raw for item in option.check(each, option.flag)))
    return option.parse(raw, option.flag)


def flags_of(option: Option) -> list[str]:
    """A switch that a file or a session can hold has a flag that turns it off, too."""
    is_switch = option.kind == "bool" and option.in_files
    long = f"{option.flag}/--no-{option.flag[2:]}" if is_switch else option.flag
    return [long, option.short] if option.short else [long]


def default_of(option: Option) -> str:
    if option.kind == "bool":
        return "on" if option.default else ""
    return f"{option.default:g}" if isinstance(option.default, float) else str(option.default or "")


def _parameter(option: Option) -> inspect.Parameter:
    choices = f" One of: {', '.join(option.choices)}." if option.choices else ""
    default = f" Default: {default_of(option)}." if default_of(option) else ""
    info = typer.Option(
        None,  # so that what was not typed can be told from a default
        *flags_of(option),
        help=option.help + choices + default,
        metavar=option.metavar or None,
        show_default=False,
        rich_help_panel=option.panel,
        autocompletion=_completer(option.choices) if option.choices else None,
    )
    annotation = bool if option.kind == "bool" else list[str] if option.kind in REPEATABLE else str
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=info, annotation=annotation)


def _completer(choices: tuple[str, ...]) -> Callable[[], list[str]]:
    def complete():  # type: ignore[no-untyped-def]  # typer resolves a completer's annotations at every start
        return list(choices)

    return complete
