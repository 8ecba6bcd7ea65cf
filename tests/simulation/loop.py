"""An event loop whose clock jumps to the next timer."""

import asyncio

from agentctl_core.replay.invariants import Violation


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self, seconds=0.0):
        super().__init__()
        self._seconds = seconds
        self._selector = self
        self._clock_resolution = 1e-6

    def time(self):
        return self._seconds

    def select(self, timeout):
        if timeout is None:
            raise Violation("the run waits for something that can never come")
        self._seconds += timeout
        return ()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


def run(coroutine):
    loop = VirtualLoop()
    try:
        return loop.run_until_complete(coroutine)
    finally:
        for task in (left := asyncio.all_tasks(loop)):
            task.cancel()
        if left:
            loop.run_until_complete(asyncio.wait(left))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
