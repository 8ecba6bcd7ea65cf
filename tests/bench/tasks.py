"""How many small tasks a real model finishes unattended, with and without `--until`.

The model is the starter, or the one that BENCH_MODEL names. The judge of a task is never shown to the model, and is
stricter than the check that `--until` runs.
"""

import json
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from support.user import BIN

RULES = ["write", "edit", *(f"bash({name} *)" for name in ("python3", "ls", "cat", "grep", "wc", "mv", "mkdir"))]


class Task(NamedTuple):
    prompt: str
    files: dict
    judge: str  # It runs in the workspace, with the answer on stdin.
    until: str | None = None  # A question has no such check.


TASKS = {
    "answer-from-a-file": Task(
        "When does the shop open on Sundays? See hours.txt.",
        {"hours.txt": "Weekdays: 08:00\nSaturdays: 09:30\nSundays: 11:15\n"},
        "grep -q 11:15",
    ),
    "answer-from-a-folder": Task(
        "What version is this package?",
        {"src/tide.py": "def height(): ...\n", "setup.cfg": "[metadata]\nname = tide\nversion = 3.8.2\n"},
        "grep -qF 3.8.2",
    ),
    "create-a-file": Task(
        "Make a file named .gitignore that ignores the build folder.",
        {"main.c": "int main() { return 0; }\n"},
        "grep -Eqx '/?build/?\\*?' .gitignore",
        "grep build .gitignore",
    ),
    "correct-a-word": Task(
        "Correct the spelling mistake 'recieve' in guide.md.",
        {"guide.md": "# Guide\n\nYou will recieve a code.\nType it in.\n"},
        "grep -q 'will receive a code' guide.md && grep -q 'Type it in' guide.md",
        "grep receive guide.md",
    ),
    "mend-a-function": Task(
        "is_even in parity.py gives the wrong answer. Mend it.",
        {"parity.py": "def is_even(n):\n    return n % 2 == 1\n"},
        "python3 -c 'from parity import is_even; assert is_even(10) and not is_even(7)'",
        "python3 -c 'from parity import is_even; assert is_even(2), \"is_even(2) is False\"'",
    ),
    "move-a-file": Task(
        "Move report.txt into the folder archive.",
        {"report.txt": "Done.\n", "archive/old.txt": "Old.\n"},
        "grep -q Done archive/report.txt && test ! -e report.txt",
        "ls archive/report.txt",
    ),
}


def attempt(task, options):
    with tempfile.TemporaryDirectory() as root:
        work = Path(root, "work")
        for name, content in task.files.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_text(content)
        rules = [word for rule in RULES for word in ("--allow", rule)]
        command = [BIN / "agentctl", "run", "--json", "--no-stdin", "--sandbox", "workspace", "--max-turns", "12"]
        env = os.environ | {"AGENTCTL_HOME": f"{root}/home"}
        run = subprocess.run([*command, *rules, *options, task.prompt], cwd=work, env=env, capture_output=True)
        if not run.stdout:
            raise SystemExit(run.stderr.decode())
        end = json.loads(run.stdout.splitlines()[-1])
        if end["status"] != "completed":
            return end["status"]
        judged = subprocess.run(["bash", "-c", task.judge], cwd=work, input=end["text"].encode(), capture_output=True)
        return "wrong" if judged.returncode else "passed"


def main():
    options = ["-m", os.environ.get("BENCH_MODEL", "local"), "--on-ask", "deny"]
    plain, checked = Counter(), Counter()
    print(f"{'task':24}{'plain':12}with --until")
    for name, task in TASKS.items():
        first = attempt(task, options)
        second = attempt(task, [*options, "--until", task.until]) if task.until else first
        plain[first] += 1
        checked[second] += 1
        print(f"{name:24}{first:12}{second if task.until else '(no check)'}", flush=True)
    for title, counts in (("plain", plain), ("with --until", checked)):
        print(f"{title}: {counts['passed']} of {len(TASKS)} passed; {counts['wrong']} exited 0 with a wrong result")
