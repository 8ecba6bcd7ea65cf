from __future__ import annotations

import asyncio
import enum
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial, update_wrapper
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, NotRequired, TypedDict
from uuid import UUID

import attrs
import numpy
import pytest

from agentctl import ToolContext, UsageError, hook, tool
from agentctl_core.util.json_schema import violations
from agentctl_shell.tools.python.convert import as_result, structure
from agentctl_shell.tools.python.decorators import as_hook, as_tool
from agentctl_shell.tools.python.schema import schema_of
from support.programs import PNG

OrderId = NewType("OrderId", str)


class Unit(enum.Enum):
    C = "celsius"
    F = "fahrenheit"


@attrs.frozen
class Place:
    """Somewhere.

    Attributes:
        city: In English.
    """

    city: str
    floor: int = attrs.field(default=0, validator=attrs.validators.ge(0))


@dataclass
class Tree:
    name: str
    children: list[Tree] = field(default_factory=list)


class Filter(TypedDict):
    unit: Unit
    since: NotRequired[date]


@dataclass
class Scaled:
    size: int
    factor: InitVar[int]

    def __post_init__(self, factor):
        self.size *= factor


class Point(NamedTuple):
    x: int


def test_the_schema_comes_from_the_signature_and_the_docstring():
    def weather(place: Place, days: Annotated[int, "How far ahead."] = 1, *, unit: Unit | None = Unit.C):
        """The forecast.

        It is often wrong.

        Args:
            unit: Of the
                temperatures.
        """

    spec = as_tool(weather).spec
    assert (spec.description, spec.effect) == ("The forecast.\n\nIt is often wrong.", "write")
    closed = {"type": "object", "additionalProperties": False}
    place = {"city": {"type": "string", "description": "In English."}, "floor": {"type": "integer", "default": 0}}
    units = [{"type": "string", "enum": ["celsius", "fahrenheit"]}, {"type": "null"}]
    assert spec.schema == closed | {
        "required": ["place"],
        "properties": {
            "place": closed | {"properties": place, "required": ["city"], "description": "Somewhere."},
            "days": {"type": "integer", "description": "How far ahead.", "default": 1},
            "unit": {"anyOf": units, "description": "Of the temperatures.", "default": "celsius"},
        },
    }


@pytest.mark.parametrize(
    ("section", "rest"),
    [
        ("Args:\n    city: Its\n        name.", "Never call it twice."),
        ("Args:\n    city (str): Its name.", "Returns:\n    A map.\n\nNote:\n    It costs money."),
        (":param city: Its\n    name.\n:type city: str", ":returns: A map."),
        ("Parameters\n----------\ncity : str\n    Its name.", "Notes\n-----\nIt costs money."),
        ("Parameters\n----------\ncity\n    Its name.", "Never call it twice."),
    ],
)
def test_all_of_a_docstring_reaches_the_model_once(section, rest):
    def find(city: str): ...

    find.__doc__ = f"Find it.\n\n{section}\n\n{rest}"
    spec = as_tool(find).spec
    assert (spec.description, spec.schema["properties"]["city"]["description"]) == (f"Find it.\n\n{rest}", "Its name.")


@pytest.mark.parametrize(
    ("kind", "sent", "built", "misfit"),
    [
        (float, 1, 1.0, "1"),
        (bool, False, False, 0),
        (OrderId, "a", "a", 1),
        (Literal["a", 2], 2, 2, "b"),
        (Literal[Unit.C], "celsius", Unit.C, "fahrenheit"),
        (Unit | None, None, None, "kelvin"),
        (int | str, "1", "1", 1.5),
        (float | int, 2**53 + 1, 2**53 + 1, "1"),
        (Decimal | str, "much", "much", 1),
        (Scaled, {"size": 2, "factor": 3}, Scaled(6, 1), {"size": 2}),
        (date | str, "soon", "soon", 1),
        (str | list[Unit], ["celsius"], [Unit.C], ["x"]),
        (Place | Tree, {"name": "t"}, Tree("t"), {}),
        (Tree, {"name": "a", "children": [{"name": "b"}]}, Tree("a", [Tree("b")]), {"name": "a", "children": [{}]}),
        (Tree | None, {"name": "a", "children": [{"name": "b"}]}, Tree("a", [Tree("b")]), 1),
        (Filter, {"unit": "celsius"}, {"unit": Unit.C}, {"since": "2026-01-01"}),
        (dict[Unit, list[Place]], {"celsius": [{"city": "c"}]}, {Unit.C: [Place("c")]}, {"x": []}),
        (dict, {"a": [1]}, {"a": [1]}, []),
        (list[Any], [1, None], [1, None], {}),
        (list[object], [1], [1], {}),
        (Sequence[Annotated[Unit, "note"]], ["celsius"], (Unit.C,), "celsius"),
        (Annotated[Place | None, "note"], {"city": "c"}, Place("c"), {}),
        (set[int], [1, 1], {1}, ["a"]),
        (tuple[int, str], [1, "a"], (1, "a"), [1, 2]),
        (tuple[int, ...], [1, 2], (1, 2), ["a"]),
        (datetime, "2026-01-02T03:04:05Z", datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC), 1),
        (UUID, str(UUID(int=1)), UUID(int=1), 1),
        (Decimal, "0.10", Decimal("0.10"), 0.1),
        (Path, "a/b", Path("a/b"), 1),
    ],
)
def test_what_fits_the_schema_is_built_as_the_type(kind, sent, built, misfit):
    schema = schema_of(kind, "it")
    assert violations(schema, sent) is None
    assert violations(schema, misfit) and "unusable" not in violations(schema, misfit)
    assert (structure(sent, kind), type(structure(sent, kind))) == (built, type(built))


def test_a_records_own_validators_run():
    with pytest.raises(ValueError, match="floor"):
        structure({"city": "c", "floor": -1}, Place)


@pytest.mark.parametrize("text", ["much", "NaN", "Infinity"])
def test_a_decimal_is_a_finite_number(text):
    with pytest.raises(ValueError, match=f"'{text}' is not a decimal number"):
        structure(text, Decimal)


def misspelt(x: enum.Enumm): ...
def twice(a: ToolContext, b: ToolContext): ...
def unlisted(places: list[Place], context: ToolContext): ...
def untyped(x): ...
def starred(*words: str): ...
def opaque(then: list[Callable[[], int]]): ...
def numbered(table: dict[int, str]): ...
def undefined(x: Nowhere): ...  # noqa: F821
def plain(x: int) -> Nowhere: ...  # noqa: F821
def yielding():
    yield


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: tool(untyped), "`x` of the tool `untyped` has no type"),
        (lambda: tool(starred), "`words`"),
        (lambda: tool(opaque), "opaque.then has the type .*Callable"),
        (lambda: tool(numbered), "keys that are not strings"),
        (lambda: tool(yielding), "generator"),
        (lambda: as_tool(undefined), "'Nowhere' is not defined"),
        (lambda: as_tool(misspelt), "annotation of the tool `misspelt` is not a type"),
        (lambda: tool(max), "`max` has no signature"),
        (lambda: tool(twice), "one parameter of the type ToolContext"),
        (lambda: tool(batch=True)(unlisted), r"of the type list\[ToolContext\]"),
        (lambda: tool(staticmethod(plain)), "Put @staticmethod above @tool"),
        (lambda: hook(on="after_run")(3), "@hook goes on a function"),
        (lambda: as_hook(hook(on="after_run")(twice)), "`twice` must take one argument"),
        (lambda: tool(lambda: 1), "name can't be `<lambda>`"),
        (lambda: tool("read"), "by name"),
        (lambda: tool(effect="reed")(plain), "Did you mean `read`"),
        (lambda: tool(cache_seconds=5)(plain), "needs effect"),
        (lambda: tool(category="artifacts")(plain), "agentctl's own"),
        (lambda: tool(batch=True)(plain), "one list of"),
        (lambda: hook(plain), "when to run"),
        (lambda: hook(on="before")(plain), "on can't be"),
        (lambda: hook(on="after_run", tools=["bash"])(plain), "applies only"),
        (lambda: as_tool(hook(on="after_run")(plain)), "is a hook"),
    ],
)
def test_what_cannot_be_declared_is_named(declare, message):
    with pytest.raises(UsageError, match=message):
        declare()


def test_a_tool_stays_a_function_and_can_be_declared_twice():
    async def double(n: int):
        return 2 * n

    first, second = tool(double), tool(name="twice", effect="read", rate_limit=3, description="D")(double)
    assert asyncio.run(first(2)) == 4
    specs = [as_tool(each).spec for each in (first, second)]
    assert [(each.name, each.breaker, each.rate_limit, each.description) for each in specs] == [
        ("double", "double", None, ""),
        ("twice", "twice", 3, "D"),
    ]


def test_methods_partials_and_callable_objects_are_tools():
    class Shop:
        @tool(effect="read")
        def price(self, unit: Unit): ...

        def __call__(self, unit: Unit): ...

    def query(database, unit: Unit): ...

    for function in (Shop().price, Shop(), partial(query, object()), partial(query, database=object())):
        assert list(as_tool(function).spec.schema["properties"]) == ["unit"]


class Traced:
    def __init__(self, function):
        update_wrapper(self, function)

    def __call__(self, *arguments, **keywords): ...


def test_options_survive_a_partial_and_a_decorator_that_makes_an_object():
    @tool(effect="read", name="lookup", timeout=3)
    def query(table: str, unit: Unit): ...

    for function in (partial(query, "orders"), partial(Traced(query), "orders")):
        spec = as_tool(function).spec
        assert (spec.name, spec.effect, spec.timeout, spec.schema["required"]) == ("lookup", "read", 3, ["unit"])
    assert as_hook(partial(hook(on="after_run")(twice), None)).hook.on == "after_run"


def test_the_context_may_be_optional():
    def pay(cents: int, context: ToolContext | None = None): ...

    signature = as_tool(pay).signature
    assert (signature.context, list(signature.schema["properties"])) == ("context", ["cents"])


class Unprintable(Exception):
    def __str__(self):
        raise ValueError

    __repr__ = __str__


@pytest.mark.parametrize(
    ("error", "output"),
    [(ExceptionGroup("tasks", [KeyError("a"), OSError()]), "KeyError: 'a'; OSError"), (Unprintable(), "Unprintable")],
)
def test_an_exception_is_explained(error, output):
    assert (as_result(error).output, as_result(error).outcome) == (output, "error")


@pytest.mark.parametrize(
    ("value", "output"),
    [
        ("é", "é"),
        (None, "null"),
        (b"bytes", "bytes"),
        ({1: Unit.C, "s": {2, 1}}, '{"1":"celsius","s":[1,2]}'),
        ([Place("c"), Tree("t"), Point(1)], '[{"city":"c","floor":0},{"name":"t","children":[]},{"x":1}]'),
        ([date(2026, 1, 2), Decimal("0.10"), Path("a")], '["2026-01-02","0.10","a"]'),
        ([2**70, True, Tree("t"), Unit.C], f'[{2**70},true,{{"name":"t","children":[]}},"celsius"]'),
        ([{"a": 1}.values(), deque([2]), b"c", numpy.arange(3)[::2]], '[[1],[2],"c",[0,2]]'),
        (bytearray(b"bytes"), "bytes"),
        pytest.param({(1, 2): [*range(2000)]}, repr({(1, 2): [*range(2000)]}), id="whole"),
        pytest.param([Unprintable()], "A list that can't be shown.", id="unprintable"),
    ],
)
def test_return_values_become_text(value, output):
    assert (as_result(value).output, as_result(value).outcome) == (output, "ok")


def test_a_value_that_json_cannot_hold_is_still_a_result():
    loop = []
    loop.append(loop)
    assert as_result(loop).outcome == "ok"
    assert as_result(PNG).images[0].media_type == "image/png"
