"""From the server's sending a call's last byte to the start of the tool."""

import sys
import time
from statistics import median, quantiles

from bench.harness import agentctl, bench_user, timed
from support.model import call, say, stop

CALLS = 500
STREAMING_S = 0.05  # between a call's first byte and its last; a real model takes longer

# The command itself, with a note of the time at which each read begins.
WATCHED = """
import atexit, time
from agentctl.cli import main
from agentctl_shell.tools.files.tools import Read

starts, perform = [], Read.perform
Read.perform = lambda *arguments: starts.append(time.time()) or perform(*arguments)
atexit.register(lambda: starts and print(*starts, file=open("starts", "w"), flush=True))
main()
"""


def measure(name, arguments):
    sent = []
    with bench_user() as (user, model):

        def respond(request):
            model.requests.clear()
            *first, last = call(name, arguments)
            ending = b"".join([last, *stop("tool_calls")])
            return [*first, STREAMING_S, lambda: sent.append(time.time()), ending] if len(sent) < CALLS else say("ok")

        model.respond = respond
        timed(user, sys.executable, "-c", WATCHED, *agentctl("--allow", "bash")[1:])
        delays = [(float(start) - at) * 1000 for start, at in zip(user.read("starts").split(), sent, strict=True)]
    print(f"{name:5} starts after: median {median(delays):5.2f} ms, p99 {quantiles(delays, n=100)[-1]:5.2f} ms")


def main():
    measure("read", {"path": "note.txt"})
    measure("bash", {"command": "echo $EPOCHREALTIME >> starts"})
