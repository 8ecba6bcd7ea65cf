"""What the process that runs a session brings to it."""

import os
import time

from agentctl_shell.clock import now as now
from agentctl_shell.ports import Environment as Environment


def new_session_id() -> str:
    return time.strftime("%Y%m%d-%H%M%S-", time.gmtime()) + os.urandom(4).hex()
