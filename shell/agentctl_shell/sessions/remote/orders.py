"""Handing an order to the workers: first into the store, then its id to Temporal."""

import os
from contextlib import suppress

from attrs import evolve

from agentctl_core.inputs import Decide
from agentctl_core.util.json import loads, well_formed
from agentctl_shell.config import load_options
from agentctl_shell.config.table import RULES
from agentctl_shell.environment import Environment
from agentctl_shell.errors import SessionBusy, UsageError
from agentctl_shell.redaction import Redactor
from agentctl_shell.runtime.inbox import post
from agentctl_shell.runtime.journal import Stored, load
from agentctl_shell.sessions import request, submissions
from agentctl_shell.sessions.request import Order
from agentctl_shell.sessions.setup import redactor_for
from agentctl_shell.sessions.submissions import Route, Submission
from agentctl_shell.stores.base import Lease


async def place(environment: Environment, order: Order, route: Route, provider_wait_s: float) -> Submission | None:
    """The submission that now stands for the order, new or not. None if the journal has the answer already."""
    blank = Submission(order.session, os.urandom(8).hex(), route, provider_wait_s)
    try:
        lease = await environment.store.acquire(order.session, create=order.start)
    except SessionBusy:
        if not order.start or not (standing := await submissions.pending(environment.store, order.session)):
            raise
        stored = await load(environment.store, order.session)
        _check_same_start(environment, order, stored, _resolved(environment, order, stored, blank)[0], standing)
        return standing
    try:
        return await _place(environment, order, lease, blank)
    finally:
        await lease.release()


async def _place(environment: Environment, order: Order, lease: Lease, blank: Submission) -> Submission | None:
    store, session = environment.store, order.session
    stored, last = await load(store, session), await submissions.read(store, session)
    standing = last if last and not last.is_closed else None
    new, redactor = _resolved(environment, order, stored, blank)
    if order.start:
        _check_same_start(environment, order, stored, new, standing)
    elif not stored.state.seq and not standing:
        why = f" On the worker: {last.failure}" if last and last.failure else ""
        raise UsageError(f"Session {session!r} ended before it began. Repeat its `agentctl submit` command.{why}")
    if order.ruling:
        await _post_decisions(environment, session, request.decisions(order.ruling, session, stored.state, redactor))
    if standing and order.start:
        return standing
    if standing and not (await submissions.progress(store, standing)).has_begun:
        if new.message in (None, standing.message) and not new.remembered:
            return standing
        raise SessionBusy(f"Session {session!r} is queued. Wait for it, steer it, or `agentctl cancel {session}`.")
    if not order.ruling and request.is_settled(order, stored, bool(await store.letters(session))):
        return None
    if order.start and stored.state.seq:
        new = evolve(new, message=None, context="", images=())
    await lease.keep_order(new.encoded())
    await submissions.describe(store, lease, new, "queued")
    return new


def _resolved(environment: Environment, order: Order, stored: Stored, blank: Submission) -> tuple[Submission, Redactor]:
    """The order with its options resolved by this machine's layers, and without keys."""
    previous = stored.state.settings.options if stored.state.seq else None
    options = load_options(
        order.given,
        env=environment.env,
        cwd=environment.cwd,
        notify=environment.notify,
        remembered=previous,
        check_paths=order.start,
    )
    redactor = redactor_for(environment, options)
    order.prompt(redactor)  # checks the message
    message = order.message and redactor.text(well_formed(order.message))
    cleaned = evolve(order, message=message, context=redactor.text(well_formed(order.context)))
    remembered = redactor.json(options.remembered())
    flags = {"one_turn": True} if options.one_turn else {}
    if options.reset_rules:
        flags |= {"reset_rules": True} | {name: remembered[name] for name in RULES if name in remembered}
    header = cleaned.header()
    return evolve(
        blank,
        after=stored.state.seq,
        origin=(header.prompt, header.context),
        message=cleaned.message,
        context=cleaned.context,
        images=order.images,
        # Whoever only approves or answers from another machine doesn't bring that machine's settings along.
        remembered=remembered if order.start or order.given.keys() - {"store"} else None,
        flags=flags,
    ), redactor


def _check_same_start(
    environment: Environment, order: Order, stored: Stored, new: Submission, standing: Submission | None
) -> None:
    """A repeated `submit --id` must be the same run, whether or not a worker has begun it."""
    if not stored.header and standing and standing.remembered:
        header = evolve(order.header(), prompt=standing.origin[0], context=standing.origin[1])
        stored = evolve(stored, header=header)
        if (workspace := standing.remembered["workspace"]) != (new.remembered or {})["workspace"]:
            raise UsageError(
                f"Session {order.session!r} is queued for another workspace, {workspace}. Use another --id."
            )
    request.check_same_start(evolve(order, message=new.message, context=new.context), stored, environment)


async def _post_decisions(environment: Environment, session: str, decisions: tuple[Decide, ...]) -> None:
    """A decision that no worker has read yet gives way to a later one."""
    reviews = {each.review for each in decisions}
    for name, data in await environment.store.letters(session):
        with suppress(ValueError):
            if loads(data).get("review") in reviews:
                await environment.store.discard(session, name)
    for decision in decisions:
        await post(environment.store, session, decision)
