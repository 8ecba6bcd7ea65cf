import stat
import threading

from agentctl.terminal.editor import MAX_HISTORY_BYTES, SavedHistory
from agentctl_shell.redaction import Redactor
from support.model import say, tool_results, use, words
from support.terminal import Terminal

KEY = "sk-not-a-real-key-123"


def send(terminal, keys):
    terminal.until(lambda: terminal.text.endswith("Ctrl-D leaves"))
    before = terminal.text
    terminal.type(keys)
    terminal.until(lambda: terminal.text != before)


def said(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "user"]


def test_messages_are_edited_pasted_and_interrupted_in_one_session(user, model):
    model.will(say("First."), [*words("Slowly"), 30], say("Third."))
    with Terminal(user, "chat") as terminal:
        send(terminal, "dropped\x03")
        send(terminal, "ello\x01h\r")
        terminal.see("First.")
        send(terminal, "\x1b[200~one\rtwo\x1b[201~\r")
        terminal.see("Slowly")
        terminal.type("\x03")
        send(terminal, "a\x1b\rb\r")
        terminal.see("Third.")
        send(terminal, "\x04")
        assert terminal.end() == 0
    assert said(model) == ["hello", "one\ntwo", "a\nb"]
    assert terminal.text.endswith(f"To go on: agentctl chat {user('sessions', '--json').last['session']}")


def test_history_is_private_and_holds_no_key(user, model):
    for keys in (f"use {KEY}\r", "\x1b[A\r"):
        with Terminal(user, "chat", OPENAI_API_KEY=KEY) as terminal:
            send(terminal, keys)
            terminal.see("Completed")
        assert said(model) == ["use [redacted]"]
    history = user.state / "history.jsonl"
    assert KEY not in history.read_text() and stat.S_IMODE(history.stat().st_mode) == 0o600


def test_history_survives_damage_and_stays_bounded(tmp_path):
    file = tmp_path / "history.jsonl"
    file.write_bytes((b'"' + b"x" * 1000 + b'"\n') * 2200 + b'\xff"torn\n\n7\n"last"\r\n')
    assert next(iter(SavedHistory(file, Redactor()).load_history_strings())) == "last"
    assert file.stat().st_size <= MAX_HISTORY_BYTES


def test_an_ephemeral_chat_remembers_but_stores_nothing(user, model):
    with Terminal(user, "chat", "--ephemeral") as terminal:
        for count, keys in enumerate(("one\r", "two\r"), 1):
            send(terminal, keys)
            terminal.see("Completed", count)
        send(terminal, "\x04")
        assert terminal.end() == 0
    assert said(model) == ["one", "two"] and not user.state.exists() and "To go on" not in terminal.text


def test_a_session_is_recalled_and_its_question_put(user, model):
    model.will(say("Earlier."), use(("bash", {"command": "echo x > made"})), say("Made."))
    user("run", "first", "--id", "s")
    assert user("resume", "s", "second").code == 3
    with Terminal(user, "chat", "s") as terminal:
        terminal.answer("y\r")
        terminal.until(lambda: terminal.text.endswith("Ctrl-D leaves"))
        terminal.child.terminate()
    assert terminal.text.startswith("> first\n\n  Earlier.\n\n> second") and "Made." in terminal.text
    assert "died" not in terminal.text
    assert user.read("made") == "x\n"


def test_enter_goes_on_after_an_interruption(user, model):
    model.will([*words("Slowly"), 30], say("Whole."))
    with Terminal(user, "chat") as terminal:
        send(terminal, "go\r")
        terminal.see("Slowly")
        terminal.type("\x03")
        send(terminal, "\r")
        terminal.see("Whole.")
        terminal.until(lambda: terminal.text.endswith("Ctrl-D leaves"))
        terminal.child.kill(15)
        assert terminal.end() == 143


def test_it_refuses_what_it_cannot_do(user):
    ran = user("chat")
    assert ran.code == 2 and "needs a terminal" in ran.err
    with Terminal(user, "chat", "nope") as terminal:
        assert terminal.end() == 2 and "no session 'nope'" in terminal.text
    with Terminal(user, "chat", "-m", "nope/m") as terminal:
        assert terminal.end() == 2 and terminal.text.startswith("agentctl: There is no provider 'nope'")


def test_a_spent_budget_asks_for_a_message_and_no_hint_is_left_behind(user, model):
    model.will(use(("read", {"path": "note.txt"})))
    with Terminal(user, "chat", "--token-budget", 10) as terminal:
        send(terminal, "go\r")
        terminal.see("The token budget ran out")
        send(terminal, "\r")
        send(terminal, "\x04")
        assert terminal.end() == 0
    assert terminal.text.count("Limit") == 1 and "Ctrl-D" not in terminal.text and b"goes on" not in terminal.raw


def test_typing_steers_the_next_turn_and_a_question_waits_for_the_line(user, model):
    go = threading.Event()
    model.will([*words("Slowly"), go.wait, *use(("bash", {"command": "touch made"}))], say("Fine."))
    with Terminal(user, "chat") as terminal:
        send(terminal, "go\r")
        terminal.see("Slowly")
        terminal.type("/diff\r")
        terminal.see("Not sent")
        terminal.type("use tabx\x7fs toda")
        terminal.see("> use tabs toda")
        go.set()
        terminal.see("A question waits")
        terminal.type("y\r")
        # A run looks for steers ten times a second, which a test can outrun and a person can't.
        terminal.until(
            lambda: any(b"use tabs today" in each.read_bytes() for each in user.state.rglob("journal.jsonl"))
        )
        terminal.answer("rather a folder\r")
        terminal.see("Fine.")
        send(terminal, "\x04")
        assert terminal.end() == 0
    assert said(model) == ["go", "use tabs today"] and len(model.requests) == 2 and not user.read("made")
    assert tool_results(model.requests[-1]) == ["Error: The user denied this call. rather a folder"]
    assert terminal.text.count("> use tabs today") == 1


def test_what_is_typed_as_a_run_ends_is_not_lost(user, model):
    go = threading.Event()
    model.will([*words("Slowly"), go.wait, *say(".")], say("Second."))
    with Terminal(user, "chat") as terminal:
        send(terminal, "go\r")
        terminal.see("Slowly")
        terminal.type("one\r")
        terminal.see("at the next turn")
        terminal.type("tw")
        terminal.see("> tw")
        go.set()
        terminal.see("Second.")
        terminal.until(lambda: "Completed" in terminal.text and terminal.text.endswith("> tw"))
        terminal.type("o\r")
        terminal.see("Second.", 2)
    assert said(model) == ["go", "one", "two"]


def test_commands_are_obeyed_and_never_sent(user, model):
    model.will(use(("bash", {"command": "echo new > made"})), say("Made."))
    with Terminal(user, "chat", "--snapshot", "--allow", "bash") as terminal:
        for keys, shown in [
            ("/undo", "Nothing has run yet"),
            ("/help", "/undo [--force]"),
            ("/nope", "was not sent"),
            ("/etc/motd is missing", "Made."),
            ("/diff", "+new"),
            ("/undo", "Put 1 file back"),
        ]:
            send(terminal, keys + "\r")
            terminal.see(shown)
    assert said(model) == ["/etc/motd is missing"] and not user.read("made")
