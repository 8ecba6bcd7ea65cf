"""Handing a request to the workers: first into the store, then its id to Temporal."""

import os
from contextlib import suppress

from attrs import astuple, evolve, frozen
from temporalio.client import Client

from agentctl_core.inputs import Decide
from agentctl_core.journal.format import Header
from agentctl_core.util.json import loads
from agentctl_shell.config.options import RULES
from agentctl_shell.errors import Hint, SessionBusy, UsageError
from agentctl_shell.ports import Environment, Lease
from agentctl_shell.runtime.inbox import post
from agentctl_shell.runtime.journal import Stored, load
from agentctl_shell.sessions import admission, local, submissions
from agentctl_shell.sessions.remote import client as temporal
from agentctl_shell.sessions.request import DecideRequest, RunRequest, StartRequest
from agentctl_shell.sessions.setup import redactor_for
from agentctl_shell.sessions.submissions import Route, Submission
from agentctl_shell.telemetry.variables import traceparent


@frozen
class Submitted:
    stored: Stored
    submission: Submission | None  # what now stands for the request, new or not; None if `stored` is the answer
    decisions: tuple[Decide, ...] = ()


async def submit(
    environment: Environment, request: RunRequest, route: Route, provider_wait_s: float, client: Client
) -> Submitted:
    session, route = request.session, evolve(route, namespace=client.namespace)
    blank = Submission(session, os.urandom(8).hex(), route, provider_wait_s, trace=traceparent(environment.env))
    submitted = await _store(environment, request, blank)
    if submission := submitted.submission:
        if submission.route != route:
            address, queue, namespace = astuple(submission.route)
            raise UsageError(
                f"Session {session!r} is with other workers: {address}, namespace {namespace}, queue {queue}.",
                Hint("To take it from them", "cancel", session),
            )
        await temporal.start(client, submission, environment.store.lease_s)
    return submitted


async def _store(environment: Environment, request: RunRequest, blank: Submission) -> Submitted:
    store, session = environment.store, request.session
    try:
        async with local.leased(environment, session, create=isinstance(request, StartRequest)) as lease:
            return await _store_under(lease, environment, request, blank)
    except SessionBusy:  # The same start joins the run that a worker has begun.
        if not isinstance(request, StartRequest) or not (standing := await submissions.pending(store, session)):
            raise
        stored = await load(store, session)
        request = _resolved(environment, request, stored, blank)[0]
        answered = await _stored_answer(environment, request, stored, standing)
        return Submitted(answered, None) if answered and stored.outline.exchanges > 1 else Submitted(stored, standing)


async def _store_under(lease: Lease, environment: Environment, request: RunRequest, blank: Submission) -> Submitted:
    store, session, is_start = environment.store, request.session, isinstance(request, StartRequest)
    stored, last = (await local.read(environment, session, lease)).stored, await submissions.read(store, session)
    admission.check_unchanged(request, stored)
    standing = last if last and not last.is_closed else None
    request, new, decisions = _resolved(environment, request, stored, blank)
    if not (is_start or stored.state.seq or standing):
        why = f" On the worker: {last.failure}" if last and last.failure else ""
        raise UsageError(f"Session {session!r} ended before it began. Repeat its `agentctl submit` command.{why}")
    await _post(environment, session, decisions)
    if standing and not is_start and not standing.has_begun(stored):
        if new.message in (None, standing.message) and not new.remembered:
            return Submitted(stored, standing, decisions)
        raise SessionBusy(
            f"Session {session!r} is queued. Wait for it, or steer it.", Hint("To stop it", "cancel", session)
        )
    if answered := await _stored_answer(environment, request, stored, standing):
        return Submitted(answered, None)
    if standing and is_start:
        return Submitted(stored, standing)
    if is_start and stored.state.seq:
        new = evolve(new, message=None, context="", images=())
    await lease.keep_order(new.encoded())
    await submissions.describe(lease, new, stored, "queued")
    return Submitted(stored, new, decisions)


def _resolved(
    environment: Environment, request: RunRequest, stored: Stored, blank: Submission
) -> tuple[RunRequest, Submission, tuple[Decide, ...]]:
    """The request without keys, and as a submission, with its options resolved by this machine's layers."""
    is_start = isinstance(request, StartRequest)
    options = admission.options_for(environment, request, stored.state, check_paths=is_start)
    redactor = redactor_for(environment, options)
    remembered = redactor.json(options.remembered())
    flags = {"one_turn": True} if options.one_turn else {}
    if options.reset_rules:
        flags |= {"reset_rules": True} | {name: remembered[name] for name in RULES if name in remembered}
    # Whoever only approves or answers from another machine doesn't bring that machine's settings along.
    brings_options = is_start or request.options.keys() - {"store"}
    new = evolve(blank, after=stored.state.seq, remembered=remembered if brings_options else None, flags=flags)
    if isinstance(request, DecideRequest):
        return request, new, request.letters(stored.state, redactor)
    if not request.message:
        return request, new, ()
    request.message.prompt(redactor)  # It refuses a message that no worker could take.
    message = request.message.redacted(redactor)
    header = message.header(request.session)
    new = evolve(new, message=message.text, context=message.context, images=message.images)
    return evolve(request, message=message), evolve(new, origin=(header.prompt, header.context)), ()


async def _stored_answer(
    environment: Environment, request: RunRequest, stored: Stored, standing: Submission | None
) -> Stored | None:
    """A repeated start must be the same job, whether or not a worker has begun it."""
    if isinstance(request, StartRequest) and standing and not stored.header:
        began = Header("journal", request.session, *standing.origin)
        admission.check_same_start(environment, request, began, standing.images, standing.remembered)
    return await admission.stored_answer(environment, request, stored)


async def _post(environment: Environment, session: str, decisions: tuple[Decide, ...]) -> None:
    """A decision that no worker has read yet gives way to a later one."""
    reviews = {each.review for each in decisions}
    for name, data in await environment.store.letters(session) if reviews else ():
        with suppress(ValueError):
            if loads(data).get("review") in reviews:
                await environment.store.discard(session, name)
    for decision in decisions:
        await post(environment.store, session, decision)
