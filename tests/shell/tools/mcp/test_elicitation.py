import asyncio
from pathlib import Path

import pytest
from mcp import types

from agentctl_shell.ports import CallContext
from agentctl_shell.tools.mcp.elicitation import Questions
from support.programs import in_a_loop

SIZE = {"type": "integer", "minimum": 1, "default": 2}
COLOUR = {"type": "string", "oneOf": [{"const": "r", "title": "Red"}, {"const": "b", "title": "Blue"}]}
EXTRAS = {"type": "array", "items": {"type": "string", "enum": ["bag", "card"]}}
PAGE = types.ElicitRequestURLParams(message="Pay first.", url="https://shop.example/pay")


def form(*required, **fields):
    schema = {"type": "object", "properties": fields, "required": list(required)}
    return types.ElicitRequestFormParams(message="Which?", requested_schema=schema)


def context(ask, run="a"):
    return CallContext(Path(run, "call"), asyncio.Event(), print, ask)


def answer(params, typed=None, *, may_ask=True, accepts_defaults=False):
    async def ask(question, options):
        assert "`shop` asks" in question
        return typed.pop(0)

    async def put():
        questions = Questions("shop", may_ask=may_ask, accepts_defaults=accepts_defaults)
        with questions.during(context(None if typed is None else ask)):
            return await questions.answer(None, params)

    result = asyncio.run(put())
    return result.content if result.action == "accept" and result.content is not None else result.action


@pytest.mark.parametrize(
    ("params", "typed", "expected"),
    [
        (form(size=SIZE, colour=COLOUR), [" 3 ", "blue"], {"size": 3, "colour": "b"}),
        (form(size=SIZE, colour=COLOUR), ["", ""], {"size": 2}),
        (form(size=SIZE), ["0", "nan", "4"], {"size": 4}),
        (
            form(extras=EXTRAS, gift={"type": "boolean"}),
            ["Bag, card", "No"],
            {"extras": ["bag", "card"], "gift": False},
        ),
        (form("colour", colour=COLOUR), ["", "green", ""], "decline"),
        (form(size=SIZE, colour=COLOUR), ["3", None], "decline"),
        (form(), ["yes"], {}),
        (form(), [""], "decline"),
        (PAGE, ["yes"], "accept"),
        (PAGE, ["no"], "decline"),
    ],
)
def test_a_person_fills_in_a_form(params, typed, expected):
    assert (answer(params, typed), typed) == (expected, [])


def test_without_a_person_only_defaults_are_accepted_and_only_by_choice():
    assert answer(form(size=SIZE)) == answer(form(size=SIZE), ["3"], may_ask=False) == "decline"
    assert answer(form(size=SIZE, colour=COLOUR), accepts_defaults=True) == {"size": 2}
    for params in (form("colour", size=SIZE, colour=COLOUR), form(), PAGE):
        assert answer(params, accepts_defaults=True) == "decline"


@in_a_loop
async def test_a_question_is_withdrawn_when_its_call_ends():
    questions, is_asked = Questions("shop", may_ask=True, accepts_defaults=False), asyncio.Event()

    async def never_answer(question, options):
        is_asked.set()
        await asyncio.Event().wait()

    with questions.during(context(never_answer)):
        asking = asyncio.create_task(questions.answer(None, form(size=SIZE)))
        await is_asked.wait()
    assert (await asking).action == "cancel"


@in_a_loop
async def test_a_question_that_may_be_another_runs_reaches_nobody():
    questions = Questions("shop", may_ask=True, accepts_defaults=True)
    with questions.during(context(None, "a")) as first, questions.during(context(None, "b")) as second:
        assert (await questions.answer(None, form(size=SIZE))).action == "decline"
    assert first.notes == second.notes == []
