"""Pydantic models as a tool's types, and `deps`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator

from agentctl import ToolContext, UsageError, tool
from agentctl_core.messages import ToolResult
from agentctl_core.util.json_schema import violations
from agentctl_shell.tools.python.convert import structure
from agentctl_shell.tools.python.decorators import as_tool
from agentctl_shell.tools.python.schema import schema_of
from agentctl_shell.tools.python.tool import bind
from support.commands import Call


class Line(BaseModel):
    model_config = ConfigDict(strict=True)

    kind: Literal["line"] = "line"
    title: str = Field(alias="label", description="As printed")
    due: date
    count: int = Field(1, gt=0)

    @field_validator("count")
    @classmethod
    def is_in_stock(cls, count):
        assert count < 10
        return count


class Group(BaseModel):
    kind: Literal["group"]
    title: str = ""
    members: list["Line | Group"]


class Order(BaseModel):
    first: Line | Group = Field(discriminator="kind")


@dataclass
class Both:
    order: Order
    groups: list[Group]


LINE = {"kind": "line", "label": "tea", "due": "2030-01-02"}


def called(function, input, deps=None):
    return Call(bind(as_tool(function), "s", Path(), deps), Path(), input, 30).result()


def test_a_model_is_written_in_place_with_its_aliases_and_bounds():
    schema = schema_of(list[Line], "lines")
    assert "$" not in json.dumps(schema)
    assert schema["items"]["properties"]["label"] == {"description": "As printed", "type": "string"}
    assert not violations(schema, [LINE])
    assert all(violations(schema, [LINE | wrong]) for wrong in ({"count": 0}, {"cuont": 2}))


def test_models_nest_in_themselves_and_in_dataclasses():
    group = {"kind": "group", "title": "a", "members": [{"kind": "group", "members": [LINE]}]}
    value, schema = {"order": {"first": group}, "groups": [group]}, schema_of(Both, "both")
    assert not violations(schema, value)
    assert violations(schema, json.loads(json.dumps(value).replace('"tea"', "1")))
    assert structure(value, Both).order.first.members[0].members[0].due == date(2030, 1, 2)


def test_a_tool_takes_and_returns_models_and_a_validator_refuses_the_call():
    def double(line: Line | None) -> list[Line]:
        return [line.model_copy(update={"count": line.count * 2})]

    assert json.loads(called(double, {"line": LINE}).output)[0]["count"] == 2
    refused = called(double, {"line": LINE | {"count": 13}})
    assert refused.outcome == "invalid" and refused.output.startswith("Invalid arguments: count: Assertion failed")


def test_a_batch_tool_takes_models_and_each_context_has_the_deps():
    @tool(batch=True)
    def price(lines: list[Line], contexts: list[ToolContext[dict]]) -> list[int]:
        return [context.deps[line.title] for line, context in zip(lines, contexts, strict=True)]

    assert called(price, LINE, {"tea": 4}) == ToolResult("4")


def test_a_typed_context_is_hidden_from_the_model_and_does_not_print_its_deps():
    def look(context: ToolContext[str] | None = None) -> list[object]:
        return [context.deps, "password" in repr(context)]

    assert as_tool(look).spec.schema["properties"] == {}
    assert called(look, {}, "password") == ToolResult('["password",false]')


def test_a_model_without_a_schema_is_refused_by_name():
    class Job(BaseModel):
        work: Callable[[], None]

    with pytest.raises(UsageError, match=r"job has the type Job, which has no JSON schema: .*Callable"):
        schema_of(Job, "job")
