"""Someone who runs, searches and adds up sessions in this process, on a real store."""

import asyncio
import json

from agentctl_shell.ports import Environment
from agentctl_shell.sessions.request import ResumeRequest, StartRequest, UserMessage
from agentctl_shell.sessions.service import Sessions, store_for
from support.model import say, tool_results, use


class Owner:
    def __init__(self, user, model):
        self.user, self.model, self.notices, self.progress = user, model, [], []
        self.env = user.env
        self.env["AGENTCTL_EMBEDDER"] = "none"
        self.index = user.state / "search-index/sessions.sqlite"

    def do(self, job, **options):
        async def opened():
            store = store_for(options, self.env, self.user.workspace, to_start=True)
            async with Sessions.open(
                Environment(store, self.env, self.user.workspace, self.notices.append)
            ) as sessions:
                return await job(sessions)

        return asyncio.run(opened())

    def run(self, session, prompt, *replies, **options):
        return self._carry_out(StartRequest(session, UserMessage(prompt), options=options), replies)

    def resume(self, session, prompt, *replies, **options):
        return self._carry_out(ResumeRequest(session, prompt and UserMessage(prompt), options=options), replies)

    def _carry_out(self, request, replies):
        self.model.will(*(say(each) if isinstance(each, str) else each for each in replies or ["ok"]))
        finished = self.do(lambda sessions: sessions.start(request).outcome(), **request.options).finished
        assert finished["status"] == "completed", finished
        return finished

    def call(self, name, input, **options):
        """What the model gets from one call, in a session of its own."""
        self.run(f"call{len(self.model.requests)}", "Go.", use((name, input)), "ok", tools=["memory"], **options)
        return tool_results(self.model.requests[-1])[0]

    def recall(self, query, **options):
        return [
            json.loads(line) for line in self.call("recall", {"query": query}, **options).split("\n") if line[0] == "{"
        ]

    def memory(self, job, **options):
        return self.do(lambda sessions: job(sessions.memory(options, lambda *step: self.progress.append(step))))

    def notes(self, **options):
        return self.memory(lambda memory: memory.notes.read(), **options)

    def search(self, query, *labels, **options):
        return self.memory(lambda memory: memory.search(query, labels, 10), **options)

    def found(self, query, *labels, **options):
        return [hit["session"] for hit in self.search(query, *labels, **options)]

    def usage(self, by, since=0, **options):
        rows, _ = self.do(lambda sessions: sessions.usage(options, by, since))
        return {row["group"]: row for row in rows}

    def gc(self, *ids):
        async def remove(sessions):
            return [each["session"] async for each in sessions.gc(2**62, paused=False, dry_run=False, sessions=ids)]

        return self.do(remove)

    def files_with(self, text, under=""):
        files = (path for path in (self.user.state / under).rglob("*") if path.is_file())
        return [path.name for path in files if text.encode() in path.read_bytes()]
