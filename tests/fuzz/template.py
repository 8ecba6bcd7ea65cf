"""A value is put in once and stays text, in a prompt and in a command. The input is a template, a NUL and a value."""

import re
from contextlib import suppress

from agentctl.batch.template import Missing, Template
from agentctl.flows.command import Command
from agentctl_core.permissions.bash_parser import parse
from agentctl_shell.errors import UsageError
from fuzz import bash

MARK = "Zq9Zq"
SEEDS = [
    template + b"\0" + value
    for template in (
        *(b"a {{v}} \"b {{ v }}\" 'c {{v}}'", b'a "$(b {{v}})" >{{v}}', b'x={{v}}; a <<<{{v}} {{"{{"}}v}}'),
        *(b"a $'{{v}}' {b,{{v}}} ~{{v}}", b"[[ {{v}} == a ]]", b"a <<E {{v}}\nb\nE", b"{{a.0.b}} {{A b}} {{.c}}"),
    )
    for value in (b'it\'s "$(x)" `y` \\', b"\nE\n); {{v}} #")
]
WORDS = [*bash.WORDS, "{{v}}", "{{", "}}", '{{"{{"}}']


def check(data):
    text, _, value = data.decode(errors="ignore").partition("\0")
    template, value = Template.parse(text), value.replace("\0", "")
    with suppress(Missing):
        template.value({"a": [{"b": value}, None], "a_b": 1, "v": value})
    marked, filled = (dict.fromkeys(template.names, each) for each in (MARK, value))
    assert template.text(filled) == value.join(template.literals)
    try:
        command = Command.parse(template)
    except UsageError:
        return
    if not template.names or not (plain := bash.as_bash_reads(command.text(marked))):
        return
    if re.search("[\x01\x7f]", value):  # Bash prints these escaped, and the parser doubts them.
        return
    source = command.text(filled)
    assert parse(source).understood
    assert (printed := bash.as_bash_reads(source))
    if (expected := parse(plain)).understood:
        wanted = sorted([word.replace(MARK, value) for word in words] for words in bash.commands(expected))
        assert bash.commands(parse(printed)) == wanted
