"""Task ids. A task's id is its session's, and says all that the journal doesn't: whose it is, and what began it."""

import json
import re

from attrs import frozen

from agentctl_core.util.json import Json
from agentctl_core.util.text import derive
from agentctl_shell.errors import UsageError

MAX_CONTEXT_CHARS = 80
MAX_TASKS_IN_CONTEXT = 9_999

_CONTEXT = rf"[A-Za-z0-9._-]{{1,{MAX_CONTEXT_CHARS}}}"
_ID = rf"a2a-([0-9a-f]{{8}})\.({_CONTEXT})\.([1-9][0-9]{{0,3}})-([0-9a-f]{{16}})-([0-9a-f]{{6}})"


@frozen(order=True)
class TaskName:
    server: str
    context: str
    number: int  # in its context, from 1
    message: str  # digests
    skill: str

    def __str__(self) -> str:
        return f"a2a-{self.server}.{self.context}.{self.number}-{self.message}-{self.skill}"


def parse(session: str) -> TaskName | None:
    found = re.fullmatch(_ID, session)
    return TaskName(found[1], found[2], int(found[3]), found[4], found[5]) if found else None


def server_digest(name: str, workspace: str) -> str:
    return derive(name, workspace)[:8]


def skill_digest(skill: str) -> str:
    return derive(skill)[:6]


@frozen
class MessageName:
    """What a message is known by when it comes again."""

    digest: str
    context: str


def message_names(message: Json, skill: object) -> tuple[MessageName, MessageName]:
    """By its id and content, since clients reuse ids; and by its id alone, as release 0.1 stored it.

    A new context is named after its first message, so that the message finds it if it comes again.
    """
    context, id = message.get("contextId", ""), message["messageId"]
    if context and not re.fullmatch(_CONTEXT, context):
        raise UsageError(f"A contextId has up to {MAX_CONTEXT_CHARS} letters, digits, '.', '_' and '-'. Or send none.")
    whole = derive(id, json.dumps([message["parts"], skill], sort_keys=True))
    by_id = MessageName(derive(id)[:16], context or derive(id, "context"))
    return MessageName(whole[:16], context or derive(whole, "context")), by_id
