"""How far a delegation has come, kept durably in its call's folder."""

import asyncio
from pathlib import Path

from agentctl_core.util.json import dumps, loads
from agentctl_shell import disk


class Marker:
    def __init__(self, folder: Path, place: str) -> None:
        self._path, self._place = folder / "remote.json", place
        self.may_be_sent = True  # Only a marker can prove otherwise.
        self.task = ""

    def read(self) -> None:
        try:
            kept = loads(self._path.read_bytes())
            # If the call has since been started in another place, this marker is not the last word.
            self.may_be_sent, self.task = kept["may_be_sent"] or kept["place"] != self._place, kept["task"]
        except (OSError, ValueError, LookupError, TypeError):
            pass

    async def keep(self, *, may_be_sent: bool = True, task: str = "") -> None:
        self.may_be_sent, self.task = may_be_sent, task
        data = dumps({"place": self._place, "may_be_sent": may_be_sent, "task": task})
        await asyncio.to_thread(disk.put_file, self._path, data, durably=True)
