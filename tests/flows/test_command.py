"""In a bash step a value stays text, by the verdict of the real bash."""

import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentctl.batch.template import Template
from agentctl.flows.command import Command
from agentctl_core.permissions.bash_parser import parse
from agentctl_shell.errors import UsageError

SYNTAX = [*"'\"\\`$(){}[];&|<>*?~!# \t\n=,-", "$(touch bad)", "`touch bad`", "; touch bad;", "a[$(touch bad)]", "{{v}}"]
values = st.lists(st.sampled_from(SYNTAX) | st.characters(codec="utf-8", exclude_characters="\0"), max_size=12)
values = values.map("".join)

# Each of these is a part of one word, with the text that stands before and after the value in it.
PLACES = [
    ("{{v}}", "", ""),
    ("a{{v}}b", "a", "b"),
    ('"{{v}}"', "", ""),
    ("'{{v}}'", "", ""),
    ('"it\'s \\"{{v}}\\" \\$"', "it's \"", '" $'),
    ("'say \"{{v}}\" \\'", 'say "', '" \\'),
    ("\\'{{v}}\\\\", "'", "\\"),
    ('"$(printf %s. {{v}})"', "", "."),
    ('"$(printf %s. "$(printf %s \'<{{v}}>\')")"', "<", ">."),
    ('"$(cat <<< {{v}}.)"', "", "."),
    ('"$(x={{v}}; printf %s. "$x")"', "", "."),
    ('"$(sh -c \'printf %s. "$1"\' sh {{v}})"', "", "."),
]


def command(text):
    return Command.parse(Template.parse(text))


def bash(source, folder):
    ran = subprocess.run(["bash", "-c", source], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    assert not (folder / "bad").exists(), source
    return ran.stdout.decode(errors="replace")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bash")


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PLACES), min_size=1, max_size=4), values)
@example(PLACES, "".join(SYNTAX))
@example(PLACES, "")
def test_a_value_is_one_word_wherever_it_stands(folder, places, value):
    source = command("printf '%s\\0' " + " ".join(text for text, _, _ in places)).text({"v": value})
    assert bash(source, folder).split("\0")[:-1] == [before + value + after for _, before, after in places]


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from([*"'\"\\`$#() \n{}", "$(echo ", "${x:-", "$'", "<<E\n", "\nE\n", "$((", "))", "{{v}}"]))
)
def test_any_template_is_refused_or_safe(folder, parts):
    try:
        accepted = command("echo " + "".join(parts[:5]) + "{{v}}" + "".join(parts[5:]))
    except UsageError:
        return
    for value in ("$(touch bad)`touch bad`", "'\ntouch bad\n'", '"\ntouch bad\n"', "\\'\nE\n)\ntouch bad\n"):
        bash(accepted.text({"v": value}), folder)


@pytest.mark.parametrize(
    "text",
    [
        *("cat <<E\n{{v}}\nE", "cat <<'E'\n{{v}}\nE", "echo # {{v}}", "echo `echo {{v}}`", "echo ${x:-{{v}}}"),
        *("echo $(({{v}}))", "(( {{v}} ))", "echo ${{v}}", "echo \\{{v}}", "echo >&{{v}}", "a[{{v}}]=1"),
        *("eval echo {{v}}", "command eval {{v}}", "trap {{v}} EXIT", "let {{v}}", "read {{v}}", "declare x={{v}}"),
        *("bash -c 'echo {{v}}'", 'sudo /bin/sh -ec "echo {{v}}"', "{{v}}", "printf {{v}}", "printf -v {{v}} x"),
        *("[[ {{v}} -gt 1 ]]", "[[ a && 1 -eq {{v}} ]]", "test -v {{v}}", "[ {{v}} {{v}} ]", "n={{v}}; echo $((n))"),
        *("export {{v}}", "case {{v}} in a) ;; esac", "echo '{{v}}"),
    ],
)
def test_a_place_where_bash_reads_code_is_refused(text):
    with pytest.raises(UsageError):
        command(text)


@pytest.mark.parametrize(
    "text", ["cat < {{v}} >> out/{{v}}.txt", "export A={{v}}; ./bin/{{v}}.sh", "[ {{v}} -gt 1 ]", "[[ {{v}} == a ]]"]
)
def test_the_rules_can_still_read_the_command(text):
    assert parse(command(text).text({"v": "it's $(x)"})).plain
