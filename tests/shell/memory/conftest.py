import pytest

from support.memory import Owner
from support.served import redis

__all__ = ["redis"]


@pytest.fixture
def owner(user, model):
    return Owner(user, model)
