"""What a request means for a stored session, through `Sessions` on a real folder."""

import asyncio
import shutil
import threading

import pytest
from attrs import evolve

from agentctl_core import lifecycle
from agentctl_core.messages import Image
from agentctl_shell.errors import SessionBusy, UsageError
from agentctl_shell.ports import Environment
from agentctl_shell.redaction import Redactor
from agentctl_shell.sessions import setup
from agentctl_shell.sessions.handle import HandedOver, NeverBegan
from agentctl_shell.sessions.request import DecideRequest, ResumeRequest, StartRequest, UserMessage
from agentctl_shell.sessions.service import Sessions, store_for
from support.model import say, use, words

APPEND = ("bash", {"command": "echo x >> log"})
GO = UserMessage("Go.")


class Desk:
    def __init__(self, user):
        self.user, self.cwd, self.notices = user, user.workspace, []

    def sessions(self):
        store = store_for({}, self.user.env, self.cwd)
        return Sessions(Environment(store, self.user.env, self.cwd, self.notices.append))

    def run(self, request):
        return asyncio.run(self.sessions().start(request).outcome()).finished

    def start(self, message=GO, **options):
        return self.run(StartRequest("s", message, options=options))


@pytest.fixture
def desk(user):
    return Desk(user)


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    ("message", "options", "named"),
    [
        (UserMessage("Stop."), {}, "another prompt"),
        (UserMessage("Go.", "2 passed"), {}, "another stdin"),
        (UserMessage("Go.", images=(Image("image/png", "AAAA"),)), {}, "another file"),
        (GO, {"system": "In French.", "model": "openai-chat/n"}, "another system prompt and model"),
        (GO, {"output_schema": {"type": "object"}}, "another output schema"),
    ],
)
def test_a_repeated_start_is_refused_if_it_is_another_job(desk, model, message, options, named):
    first = desk.start(UserMessage("Go.", "3 passed"))
    with pytest.raises(UsageError, match=named):
        desk.start(message, **options)
    assert desk.start(max_turns=7) == first and first["ts"] in desk.notices[-1] and len(model.requests) == 1


def test_a_repeated_start_never_gives_a_later_answer(desk, model):
    model.will(say("first"), say("second"))
    desk.start()
    assert desk.run(ResumeRequest("s", GO, options={"model": "openai-chat/n"}))["text"] == "second"
    assert desk.start()["text"] == "first"


def test_a_start_that_a_later_message_overtook_has_no_answer(desk, model):
    model.will(use(APPEND), say("second"))
    desk.start()
    desk.run(ResumeRequest("s", UserMessage("Never mind.")))
    with pytest.raises(UsageError, match="another message"):
        desk.start()


def test_a_stored_answer_is_not_passed_off_as_checked(desk):
    desk.start()
    with pytest.raises(UsageError, match="another --until"):
        desk.run(ResumeRequest("s", options={"until": "false"}))


def test_a_copied_session_asks_where_to_work(desk, user, model):
    model.will(use(APPEND), say("Done."))
    desk.start()
    desk.cwd = shutil.copytree(user.workspace, user.folder / "second")
    user.env["AGENTCTL_HOME"] = str(shutil.copytree(user.state, user.folder / "copy"))
    with pytest.raises(UsageError, match="-C"):
        desk.run(DecideRequest("s", True))
    desk.run(DecideRequest("s", True, options={"workspace": "."}))
    assert ((desk.cwd / "log").read_text(), user.read("log")) == ("x\n", "")


def test_a_workspace_that_is_not_the_current_folder_is_named(desk, user, model):
    model.will(use(APPEND), say("Done."))
    desk.start()
    desk.cwd = user.folder
    desk.run(DecideRequest("s", True))
    assert user.read("log") == "x\n" and str(user.workspace) in desk.notices[-1]


def test_an_approved_call_does_not_run_in_a_clone_that_lacks_the_edits(desk, user, model):
    clone = shutil.copytree(user.workspace, user.folder / "clone")
    model.will(use(("edit", {"path": "note.txt", "old": "8142", "new": "1"})), use(APPEND), say("Done."))
    desk.start(allow=["edit"])
    moved = DecideRequest("s", True, options={"workspace": str(clone)})
    with pytest.raises(UsageError, match=r"note\.txt"):
        desk.run(moved)
    shutil.copy(user.workspace / "note.txt", clone)
    assert desk.run(moved)["status"] == "completed" and (clone / "log").exists()


def test_a_request_can_be_bound_to_what_its_sender_saw(desk, model):
    model.will(use(APPEND), say("Done."))
    seq = desk.start()["seq"]
    with pytest.raises(SessionBusy, match="just changed"):
        desk.run(DecideRequest("s", True, at_seq=seq - 1))
    assert desk.run(DecideRequest("s", True, at_seq=seq))["status"] == "completed"


def test_of_two_racing_decisions_only_the_one_that_took_effect_succeeds(desk, user, model):
    async def race():
        sessions = desk.sessions()
        store = sessions.environment.store

        async def both_are_posted():
            return len(await store.letters("s")) == 2

        lease = await store.acquire("s")
        deciders = [asyncio.create_task(sessions.decide(DecideRequest("s", each))) for each in (True, False)]
        await until(both_are_posted)
        await lease.release()
        return await asyncio.gather(*deciders, return_exceptions=True)

    model.will(use(APPEND), say("Done."))
    desk.start()
    failed = [isinstance(each, UsageError) for each in asyncio.run(race())]
    desk.run(ResumeRequest("s"))
    assert failed == ([False, True] if user.read("log") else [True, False])


@pytest.mark.parametrize(("stop", "raised"), [("cancel", NeverBegan), ("hand_over", HandedOver)])
def test_a_run_can_be_stopped_before_it_begins(desk, model, stop, raised):
    run = desk.sessions().start(StartRequest("s", GO))
    getattr(run, stop)()
    with pytest.raises(raised):
        asyncio.run(run.outcome())
    assert not model.requests and not asyncio.run(desk.sessions().summaries())


def test_a_hand_over_is_no_crash_and_no_end(desk, user, model):
    model.will([*words("Half"), 60.0], say("Whole."))
    run = desk.sessions().start(
        StartRequest("s", GO), lambda new: run.hand_over() if new[-1].get("text") == "Half" else None
    )
    with pytest.raises(HandedOver):
        asyncio.run(run.outcome())
    assert desk.start()["text"] == "Whole."
    assert user("events", "s").events("run_handed_over") and "crashed" not in user("show", "s").out.lower()


def test_steers_stay_in_the_inbox_while_the_run_holds_its_fill(desk, model, monkeypatch):
    async def flood():
        sessions, queued = desk.sessions(), []
        store = sessions.environment.store
        running = asyncio.create_task(sessions.start(StartRequest("s", GO), queued.extend).outcome())
        await asyncio.to_thread(asked.wait)
        for number in range(5):
            await sessions.steer("s", f"Steer {number}.")

        async def has_its_fill():
            return len(await store.letters("s")) <= 3

        await until(has_its_fill)
        await sessions.cancel("s")
        return len((await running).state.root.queue), len(await store.letters("s"))

    monkeypatch.setattr(lifecycle, "MAX_UNDELIVERED_STEERS", 2)
    asked = threading.Event()
    model.will([asked.set, 60.0])
    assert asyncio.run(flood()) == (2, 3)


def test_a_continued_journal_is_read_once(desk, user, monkeypatch):
    desk.start()
    sessions, opened = desk.sessions(), []
    store = sessions.environment.store
    monkeypatch.setattr(store, "open", lambda session, real=store.open: opened.append(session) or real(session))
    asyncio.run(sessions.start(ResumeRequest("s", GO, record=user.folder / "f.jsonl")).outcome())
    assert opened == ["s"] and user("replay", user.folder / "f.jsonl").code == 0


def test_a_pdf_that_holds_a_key_goes_as_redacted_text():
    key = "sk-not-a-real-key-0123456789"
    clean = Image("application/pdf", "AAAA", "a.pdf", "Nothing here.", 1)
    prompt = UserMessage("Read.", images=(clean, evolve(clean, name="b.pdf", text=f"Use {key}."))).prompt(
        Redactor([key])
    )
    assert prompt.images == (clean,) and "b.pdf" in prompt.text and key not in prompt.text


def test_a_session_of_the_last_release_may_be_a_copy_so_it_asks_where_to_work(desk, user, model, monkeypatch):
    model.will(use(APPEND), say("Done."))
    assemble = setup.assemble

    async def without_a_store(*arguments, **named):
        settings, ports = await assemble(*arguments, **named)
        del settings.options["store_location"]
        return settings, ports

    with monkeypatch.context() as patch:
        patch.setattr(setup, "assemble", without_a_store)
        desk.start()
    desk.cwd = user.folder
    with pytest.raises(UsageError, match=r"may be a copy.*-C"):
        desk.run(DecideRequest("s", True))
    desk.cwd = user.workspace
    assert not user.read("log") and desk.run(DecideRequest("s", True))["status"] == "completed"
