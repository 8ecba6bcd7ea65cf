"""The reference of commands in docs/commands.md, from the typer application."""

import typer

from agentctl.cli.app import build
from agentctl_shell.config.options import OPTIONS


def _is_shared(parameter):
    return parameter.name in OPTIONS and getattr(parameter, "rich_help_panel", None)


def _row(parameter):
    is_option = parameter.param_type_name == "option"
    choices = "\\|".join(map(str, getattr(parameter.type, "choices", ())))
    value = "" if getattr(parameter, "is_flag", False) else parameter.metavar or choices
    spellings = [*parameter.opts, *parameter.secondary_opts] if is_option else [""]
    spelt = ", ".join(f"`{f'{each} {value}'.strip()}`" for each in spellings)
    default = f" Default: {parameter.default}." if parameter.default and parameter.default is not True else ""
    return f"| {spelt} | {parameter.help or ''}{default} |"


def _shared(command):
    taken = [each.name for each in command.params if _is_shared(each)]
    if len(taken) > len(OPTIONS) / 2:
        left = ", ".join(f"`{option.flag}`" for name, option in OPTIONS.items() if name not in taken)
        return [f"It takes the [options of a run](configuration.md){f' but {left}' if left else ''}."]
    flags = ", ".join(f"`{OPTIONS[name].flag}`" for name in taken)
    return [f"Of the [options of a run](configuration.md) it takes {flags}."] if taken else []


def _section(name, command):
    rows = [_row(each) for each in command.params if not _is_shared(each) and not getattr(each, "hidden", False)]
    table = ["\n".join(["| Argument | Meaning |", "|---|---|", *rows])] if rows else []
    return "\n\n".join([f"## {name}", " ".join([*command.help.split(), *_shared(command)]), *table])


def commands_markdown():
    commands = typer.main.get_command(build()).commands
    return "\n\n".join(_section(name, command) for name, command in commands.items())
