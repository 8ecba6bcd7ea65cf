"""Whether a Redis server keeps what the guarantees need it to keep."""

from typing import Any, Literal

from agentctl_shell.errors import StoreError
from agentctl_shell.stores.redis.link import Link, replicas

Report = tuple[Literal["pass", "fail", "inconclusive"], str, str]  # verdict, detail, remedy

WAITAOF_SINCE = (7, 2)
REMEDY = "Set appendonly yes, appendfsync always, no-appendfsync-on-rewrite no and maxmemory-policy noeviction."


def _way_to_forget(info: dict[str, Any]) -> str:
    """Only INFO is asked, since managed servers hide CONFIG. A server that doesn't tell is given the benefit."""
    if info.get("aof_enabled") == 0 and not replicas(info):
        return "has no append-only file and no replica"
    if info.get("maxmemory") and str(info.get("maxmemory_policy")).startswith("allkeys"):
        return f"evicts any key when it is full ({info['maxmemory_policy']})"
    return ""


async def check_remembers(link: Link) -> None:
    """A call that the store may forget could be made again by the next `run --id`, so it must not start."""
    if not link.address.is_vouched_for and (way := _way_to_forget(await link.info())):
        raise StoreError(
            f"Redis at {link.address.shown} {way}, so it could forget a call and let it run twice. The call did not "
            f"start. {REMEDY} If the server keeps its writes in another way, add durable=yes to the store's URL."
        )


async def persistence_report(link: Link) -> Report:
    shown = link.address.shown
    if not (info := await link.info()):
        return "inconclusive", f"{shown} doesn't say how it keeps its writes.", "Let the store's user run INFO."
    if info.get("cluster_enabled") or info.get("role", "master") != "master":
        return "fail", f"{shown} is a replica or part of a cluster.", "Name one primary that is in no cluster."
    if way := _way_to_forget(info):
        if link.address.is_vouched_for:
            return "inconclusive", f"{shown} {way}, but its URL says durable=yes.", REMEDY
        return "fail", f"{shown} {way}, so no call that changes anything will start.", REMEDY
    if not info.get("aof_enabled"):
        return "inconclusive", f"{shown} has no append-only file, so it forgets if its replicas stop with it.", REMEDY
    if info.get("aof_last_write_status", "ok") != "ok":
        return "fail", f"{shown} can't write its append-only file.", "Free some space on its disk."
    if info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction":
        return "fail", f"{shown} evicts leases when it is full ({info.get('maxmemory_policy')}).", REMEDY
    try:
        config = await link.ask(lambda: link.client.config_get("*appendfsync*"))
    except StoreError:
        return "inconclusive", f"{shown} has an append-only file, but hides its other settings.", REMEDY
    can_wait = tuple(map(int, str(info.get("redis_version", 0)).split(".")[:2])) >= WAITAOF_SINCE
    if (policy := config.get("appendfsync")) != "always" and not (policy == "everysec" and can_wait):
        return "fail", f"{shown} has appendfsync {policy}, so a write may never be confirmed on disk.", REMEDY
    if config.get("no-appendfsync-on-rewrite") == "yes":
        return "fail", f"{shown} doesn't sync while it rewrites its append-only file.", REMEDY
    cost = "" if policy == "always" else " Each sync may wait a second, which appendfsync always avoids."
    return "pass", f"{shown} syncs its append-only file ({policy}) and evicts nothing.{cost}", ""
