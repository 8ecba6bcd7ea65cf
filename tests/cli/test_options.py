import re
import tomllib
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from agentctl.cli.options import Command, with_run_options
from agentctl_shell.config import sources
from agentctl_shell.config.options import OPTIONS
from agentctl_shell.errors import UsageError
from support import generated
from support.configured import User
from support.user import ROOT

PAGE = ROOT / "docs/configuration.md"


def command(**choice):
    app, calls = typer.Typer(), []

    @app.command(cls=Command)
    @with_run_options(**choice)
    def run(prompt: Annotated[str, typer.Argument()] = "", *, given: dict, quiet: bool = False):
        """Runs it."""
        calls.append((prompt, quiet, given))

    return app, calls


def invoke(*args, **choice):
    app, calls = command(**choice)
    result = CliRunner().invoke(app, args, catch_exceptions=False, env={"COLUMNS": "200"})
    return calls[0] if calls else result


def test_only_what_was_typed_is_given():
    assert invoke("hi", "--quiet") == ("hi", True, {})


def test_flags_become_values_that_load(tmp_path):
    flags = "-m a/b -C . --no-stream --plan --retries 0 --timeout 1.5 --tools read,grep --tools bash --deny edit"
    given = invoke(*flags.split(), "--allow", "bash(echo a,b)", "--system", "")[2]
    assert given == {
        "model": "a/b",
        "workspace": ".",
        "stream": False,
        "plan": True,
        "retries": 0,
        "timeout": 1.5,
        "system": "",
        "tools": ["read", "grep", "bash"],
        "deny": ["edit"],
        "allow": ["bash(echo a,b)"],
    }
    assert User(tmp_path).options(**given).retries == 0


@pytest.mark.parametrize("args", ["--max-turns 0", "--timeout nan", "--max-cost $1", "--sandbox on", "--allow a("])
def test_an_error_names_the_flag(args):
    with pytest.raises(UsageError, match="^" + args.split()[0]):
        invoke(*args.split())


@pytest.mark.parametrize(
    "text", ["- add a test\n- make it pass", "--force is broken", "-m is a flag", "-5", "---", "-"]
)
def test_text_that_cannot_be_an_option_is_an_argument(text):
    given = {"note": [text], "model": "a/b"}
    assert invoke(text, "--note", text, "-ma/b") == (text, False, given)


def test_what_may_be_an_option_stays_one():
    assert invoke("--system=a b", "-Cmy folder", "--", "--plan") == (
        "--plan",
        False,
        {"system": "a b", "workspace": "my folder"},
    )
    assert invoke("--jsno").exit_code == invoke("hi", "--model").exit_code == 2


def test_an_argument_that_is_not_utf_8_is_refused():
    with pytest.raises(UsageError, match=r"not UTF-8.*iconv"):
        invoke(b"Pay M\xfcller.".decode(errors="surrogateescape"))


def test_a_command_takes_a_part_of_the_table():
    assert invoke("--deny", "read", only=["deny"])[2] == {"deny": ["read"]}
    assert invoke("--plan", only=["deny"]).exit_code == invoke("--plan", without=["plan"]).exit_code == 2


def test_help_shows_every_flag_with_its_default():
    shown = invoke("--help").output
    assert [option.flag for option in OPTIONS.values() if option.flag not in shown] == []
    assert "Runs it." in shown and "Budgets" in shown and "Default: 100." in shown


def test_choices_complete():
    click_command = typer.main.get_command(command()[0])
    (sandbox,) = (each for each in click_command.params if each.name == "sandbox")
    assert [item.value for item in sandbox.shell_complete(typer.Context(click_command), "w")] == ["workspace"]


def test_the_reference_and_the_typed_keywords_are_current():
    assert PAGE.read_text() == generated.refreshed(PAGE.read_text()), "run `make docs`"
    assert generated.KEYWORDS.read_text() == generated.with_keywords(generated.KEYWORDS.read_text()), "run `make docs`"


def test_help_begins_with_the_common_options():
    flags = [each.name for each in typer.main.get_command(command()[0]).params]
    assert flags.index("model") < flags.index("allow") < flags.index("quiet") < flags.index("base_url")


@pytest.mark.parametrize("page", [PAGE, PAGE.with_name("profiles.md")], ids=lambda page: page.name)
def test_the_examples_are_valid_config(page):
    blocks = re.findall(r"(?s)```toml\n(.*?)```", page.read_text())
    assert blocks and all(sources.checked(tomllib.loads(block), page) for block in blocks)
