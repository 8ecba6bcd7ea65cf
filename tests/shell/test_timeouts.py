import asyncio
import time

import pytest

from agentctl_shell.timeouts import awake_timeout


def test_a_timeout_expires_but_not_through_a_leap_of_the_clock():
    async def scenario():
        with pytest.raises(TimeoutError):
            async with awake_timeout(0.01):
                await asyncio.Event().wait()
        async with awake_timeout(60) as timeout:
            asyncio.get_running_loop().time = lambda: time.monotonic() + 3600
            for _ in range(100):
                await asyncio.sleep(0)
        assert not timeout.expired()

    asyncio.run(scenario())
