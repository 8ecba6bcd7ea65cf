"""Talking to the Temporal server."""

import asyncio
import logging
from collections.abc import Mapping
from datetime import timedelta
from functools import cache

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError

from agentctl_shell.errors import Hint, Unavailable, UsageError
from agentctl_shell.sessions.remote.workflow import WORKFLOW, Job
from agentctl_shell.sessions.submissions import Route, Submission

PATIENCE = timedelta(seconds=20)


@cache
def _runtime(warns: bool) -> Runtime:
    """The SDK's own would print its warnings on stdout, in colour, amid the answer or the events."""
    to_stderr = LogForwardingConfig(logging.getLogger("temporalio"), append_log_fields_to_message=False)
    warnings = LoggingConfig(LoggingConfig.default.filter, to_stderr)
    return Runtime(telemetry=TelemetryConfig(logging=warnings if warns else None))


async def connect(route: Route, env: Mapping[str, str], *, warns: bool = False) -> Client:
    """TLS and the API key come from Temporal's own TEMPORAL_* variables and config file."""
    try:
        config = ClientConfig.load_client_connect_config(override_env_vars=dict(env))
    except (RuntimeError, ValueError, OSError) as error:
        raise UsageError(f"Temporal's own settings are wrong: {error}") from None
    config["target_host"] = route.address
    config["namespace"] = route.namespace or config.get("namespace", "default")
    try:
        async with asyncio.timeout(PATIENCE.total_seconds()):
            return await Client.connect(**config, runtime=_runtime(warns))
    except (RuntimeError, ValueError, TimeoutError):
        raise Unavailable(
            f"Can't reach Temporal at {route.address}. Start it, or check the address and the TEMPORAL_* variables."
        ) from None


def workflow_id(submission: Submission) -> str:
    return f"agentctl/{submission.session}/{submission.id}"


async def start(client: Client, submission: Submission, heartbeat_s: float) -> None:
    """Safe to repeat."""
    try:
        await client.start_workflow(
            WORKFLOW,
            Job(submission.session, submission.id, heartbeat_s),
            id=workflow_id(submission),
            task_queue=submission.route.task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            rpc_timeout=PATIENCE,
        )
    except RPCError as error:
        raise Unavailable(
            f"Temporal did not take session {submission.session!r}: {error.message} The request is stored.",
            Hint("To queue it", "resume", submission.session),
        ) from None


async def has_ended(client: Client, submission: Submission) -> bool:
    """False, too, while the server is away."""
    try:
        description = await client.get_workflow_handle(workflow_id(submission)).describe(rpc_timeout=PATIENCE)
    except RPCError as error:
        return error.status.name == "NOT_FOUND"
    return description.status != WorkflowExecutionStatus.RUNNING
