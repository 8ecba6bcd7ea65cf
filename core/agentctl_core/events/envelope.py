"""From facts and deltas to events: the declared fields, inside the envelope that all events share."""

from datetime import datetime, timedelta
from functools import lru_cache

from agentctl_core.effects import Record, Show
from agentctl_core.events import run, tool, turn
from agentctl_core.facts import Fact
from agentctl_core.util.json import Json

VERSION = 1
TYPES = {each.name: each for each in (*run.EVENTS, *turn.EVENTS, *tool.EVENTS)}
DELTA_TYPES = frozenset(name for name, each in TYPES.items() if not each.fact)

_BY_FACT = {each.fact: each for each in TYPES.values()}


def payload(fact: Fact) -> Json:
    fields = _BY_FACT[type(fact)].fields
    return {name: field.read(fact) if field.read else getattr(fact, name) for name, field in fields.items()}


def durable(session: str, at: int, record: Record) -> Json:
    """The event of a public fact."""
    fact = record.fact
    event = {**_envelope(session, fact.agent, at, record.seq), "type": _BY_FACT[type(fact)].name, **payload(fact)}
    if "subsession" in event:
        event["subsession"] = f"{session}/{event['subsession']}"
    return event


def is_run_open(was_open: bool, event: Json) -> bool:
    """Whether a run is open after this event. One that is still open at the next `run_started` has crashed."""
    is_end = event["type"] in ("run_finished", "run_handed_over", "session_forked")
    return event["type"] == "run_started" or (was_open and not is_end)


def ephemeral(session: str, at: int, show: Show) -> list[Json]:
    envelope = _envelope(session, show.agent, at, show.seq)
    return [{**envelope, "type": kind, **fields} for kind, fields in show.deltas]


def _envelope(session: str, agent: str, at: int, seq: int) -> Json:
    envelope = {"v": VERSION, "type": "", "seq": seq, "ts": timestamp(at), "session": session}
    if agent:
        path = f"{session}/{agent}"
        lineage = {"root": session, "parent": path.rpartition("/")[0], "depth": agent.count("/") + 1}
        envelope |= {"session": path, "lineage": lineage}
    return envelope


def timestamp(at: int) -> str:
    """RFC 3339 in UTC, to the millisecond."""
    return f"{_second(at // 1000)}.{at % 1000:03}Z"


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat()
