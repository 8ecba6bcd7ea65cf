"""Fixtures for real servers, shared by a test process, and helpers for the tests that use them."""

import asyncio
import os

import pytest

from agentctl_shell.stores.registry import open_store
from support import services


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with services.Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    with services.Temporal(tmp_path_factory.mktemp("temporal")) as server:
        yield server


def private_url(redis, **settings):
    """Keys that no other test sees."""
    return f"{redis.url}?prefix={os.urandom(4).hex()}" + "".join(f"&{name}={value}" for name, value in settings.items())


def with_store(url, home, job, **env):
    async def run():
        store = open_store(url, {"AGENTCTL_HOME": str(home), **env})
        try:
            return await job(store)
        finally:
            await store.close()

    return asyncio.run(run())


async def lines_of(store, session):
    cursor, lines = await store.open(session), []
    while more := await cursor.read():
        lines += more
    return lines
