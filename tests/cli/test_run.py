"""`run`: standard streams, exit codes and a repeated `--id`."""

import json
import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from support.model import HANG_UP, Rejection, call, say, stop, tool_results, use, words
from support.user import until

READ = ("read", {"path": "note.txt"})
KEY = "sk-test-0123456789abcdefghij"


def test_a_pipe_gets_the_last_message_and_one_newline(user, model):
    model.will(words("Looking.") + call(*READ) + stop("tool_calls"), say("It is ", "8142."))
    ran = user("run", "What is the code?")
    assert (ran.code, ran.out) == (0, "It is 8142.\n")
    assert tool_results(model.requests[1]) == ["The door code is 8142.\n"]


@pytest.mark.parametrize(
    ("reply", "code", "status", "told"),
    [
        (Rejection(401, "wrong key"), 1, "failed", "wrong key"),
        (use(("bash", {"command": "true"})), 3, "paused", "agentctl approve s "),
        (words("cut") + stop("length"), 4, "limit", "--max-output-tokens"),
        (stop("content_filter"), 5, "refused", "refused"),
        (Rejection(503), 75, "unavailable", "agentctl resume s"),
    ],
)
def test_each_ending_has_its_exit_code_with_and_without_json(user, model, reply, code, status, told):
    model.will(reply)
    plain, events = user("run", "--id", "s", "--retries", "0", "Go."), user("run", "--json", "--retries", "0", "Go.")
    assert (plain.code, events.code, events.last["exit_code"], events.last["status"]) == (code, code, code, status)
    assert told in plain.err


def test_with_no_model_it_lists_the_choices_and_stores_nothing(user):
    del user.env["AGENTCTL_MODEL"], user.env["AGENTCTL_BASE_URL"]
    ran = user("run", "--id", "s", "Go.")
    assert (ran.code, ran.out) == (2, "") and "-m local" in ran.err
    assert not user.journal("s").parent.exists()


@pytest.mark.parametrize("piped", ["größe\r\n".encode("utf-8-sig"), "größe\r\n".encode("utf-16")])
def test_piped_text_is_context_however_it_was_saved(user, model, piped):
    assert user("run", "Sum up.", input=piped).code == 0
    assert model.requests[0]["messages"][-1]["content"] == "Sum up.\n\n<stdin>\ngröße\n</stdin>"


@pytest.mark.parametrize(
    ("arguments", "piped", "told"),
    [
        (["Go."], b"\x89PNG\0\0", "binary"),
        ([], b" \n", "no prompt"),
        (["Go."], b"x" * 17 * 2**20, "16 MiB"),
        ([""], None, "empty"),
    ],
    ids=["binary", "blank", "huge", "empty prompt"],
)
def test_unusable_input_is_refused_before_any_request(user, model, arguments, piped, told):
    ran = user("run", *arguments, input=piped)
    assert (ran.code, model.requests) == (2, []) and told in ran.err


def test_a_silent_pipe_is_announced_and_no_stdin_ignores_it(user):
    waiting = user.start("run", "Go.", stdin=subprocess.PIPE)
    assert b"Waiting for stdin" in waiting.stderr.readline()
    assert user.start("run", "--no-stdin", "Go.", stdin=subprocess.PIPE).wait(60) == 0


def test_coalescing_merges_within_a_message_and_keeps_order(user, model):
    opening, first, *rest = call(*READ, size=2)
    model.will([*words(*"abc"), opening + first, 0.2, *rest, *stop("tool_calls")], say(*"xyz"))
    events = user("run", "--json", "--coalesce", "5000", "Go.").events()
    deltas = [event.get("text") or event["partial_json"] for event in events if event["type"].endswith("_delta")]
    assert deltas == ["abc", json.dumps(READ[1]), "xyz"]
    assert [event["seq"] for event in events] == sorted(event["seq"] for event in events)


def test_json_lines_hold_no_raw_control_or_line_separator(user, model):
    text = "a\x1b[2J\x9b\x7f\x85\u2028b"
    model.will(say(text))
    ran = user("run", "--json", "Go.")
    assert ran.last["text"] == text and ran.out.replace("\n", "").isprintable()


def test_a_stalled_reader_stalls_the_stream_but_not_a_signal(user, model):
    sent = []
    model.will([step for _ in range(4000) for step in (*words("x" * 16_000), lambda: sent.append(1))] + stop())
    process = user.start("run", "--json", "--id", "s", "Go.")

    def has_stalled():
        before = len(sent)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        return before and before == len(sent)

    until(has_stalled)
    assert len(sent) < 2000  # what the socket buffers hold, of 64 MB
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 143
    assert user("events", "s").last["status"] == "cancelled"


def test_a_closed_pipe_cancels_even_before_the_answer_is_due(user, model):
    model.will([*words("thinking"), 60.0], say("again"))
    process = user.start("run", "--id", "s", "Go.")
    until(lambda: model.requests)
    process.stdout.close()
    assert process.wait(20) == 141
    assert user("resume", "s").out == "again\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="Linux only")
def test_an_answer_that_cannot_be_written_is_no_success(user):
    with open("/dev/full", "wb") as full:
        ran = user.wait(user.start("run", "--id", "s", "Go.", stdout=full))
    assert ran.code == 1 and "No space left" in ran.err
    assert user("resume", "s").out == "ok\n"


def test_a_repeated_id_prints_the_stored_answer(user, model):
    first = user("run", "--json", "--id", "s", "Go.", input=b"context")
    again = user("run", "--json", "--id", "s", "Go.", input=b"context")
    assert again.events() == [first.last] and first.last["ts"] in again.err and len(model.requests) == 1
    assert user("run", "--id", "s", "Stop.").code == user("run", "--id", "s", "-C", user.folder, "Go.").code == 2


def test_a_repeated_run_keeps_its_own_recording_and_replaces_another(user):
    first = user("run", "--json", "--id", "s", "--record", "f.jsonl", "Go.")
    user("run", "--id", "s", "--record", "f.jsonl", "Go.")
    assert user("replay", "--json", "f.jsonl").out == first.out
    user("run", "--record", "f.jsonl", "Other.")
    user("run", "--id", "s", "--record", "f.jsonl", "Go.")
    assert user("replay", "--json", "f.jsonl").last == first.last


def test_a_session_is_listed_by_its_first_words(user):
    user("run", "--id", "s", "First.")
    user("resume", "s", "Second.")
    assert user("sessions", "--json").last["prompt"] == "First."


def test_a_refusal_repeats_until_resume(user, model):
    model.will(stop("content_filter"), say("fine"))
    assert [user("run", "--id", "s", "Go.").code for _ in range(2)] == [5, 5]
    assert (len(model.requests), user("resume", "s").out) == (1, "fine\n")


def test_a_repeated_message_is_added_once_while_it_is_unanswered(user, model):
    model.will(say("first"), Rejection(503), say("second"))
    user("run", "--id", "s", "--retries", "0", "Go.")
    assert [user("resume", "s", "More.").code for _ in range(2)] == [75, 0]
    assert [each["content"] for each in model.requests[-1]["messages"][1:]] == ["Go.", "first", "More."]


def test_one_turn_yields_until_the_answer(user, model):
    model.will(use(READ), use(READ), say("done"))
    assert [user("run", "--id", "s", "--one-turn", "Go.").code for _ in range(3)] == [7, 7, 0]
    assert len(model.requests) == 3


def test_an_ephemeral_run_stores_nothing_and_denies_what_would_ask(user, model):
    model.will(use(("bash", {"command": "touch made"}), ("bash", {"command": "echo hi"})), say("done"))
    ran = user("run", "--json", "--ephemeral", "--allow", "bash(echo *)", "Go.")
    assert (ran.code, [event["outcome"] for event in ran.events("tool_completed")]) == (0, ["denied", "ok"])
    assert not user.state.exists() and not (user.workspace / "made").exists()


def test_state_is_for_its_owner_alone(user, model):
    model.will(use(("bash", {"command": "echo hi"})), say("done"))
    user("run", "--allow", "bash", "Go.")
    paths = [user.state, *user.state.rglob("*")]
    assert len(paths) > 8 and [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_a_key_is_kept_out_wherever_it_turns_up(user, model):
    user.env["OPENAI_API_KEY"] = KEY
    (user.workspace / "AGENTS.md").write_text(f"Use {KEY}.")
    (user.workspace / "note.txt").write_text(KEY)
    model.will(words(KEY[:9], KEY[9:]) + use(READ, ("bash", {"command": "cat note.txt; env"})), say("done"))
    paused = user("run", "--json", "--id", "s", f"My key is {KEY}", input=KEY.encode())
    user("steer", "s", KEY)
    done = user("approve", "s", "--json", "--reason", KEY, "--record", "../f.jsonl")
    kept = [path.read_text() for path in (user.folder / "f.jsonl", *user.state.rglob("*")) if path.is_file()]
    assert done.code == 0 and KEY not in "".join([paused.out, done.out, json.dumps(model.requests), *kept])


def test_a_fallback_model_takes_over_the_conversation(user, model):
    model.will(use(READ), [*words("half"), HANG_UP], say("done"))
    ran = user("run", "--json", "--retries", "0", "--fallback-model", "openai-chat/spare", "Go.")
    assert (ran.last["text"], [request["model"] for request in model.requests]) == ("done", ["m", "m", "spare"])
    assert "8142" in tool_results(model.requests[2])[0]


def test_cost_is_counted_for_each_turn_and_stops_the_run(user, model):
    prices = user.write("c.toml", '[prices."openai-chat/m"]\ninput = 1000\noutput = 2000')
    model.will(use(READ))
    ran = user("run", "--json", "--config", prices, "--max-cost", "0.1", "Go.")
    assert [event["cost_usd"] for event in ran.events("turn_completed")] == [0.06, 0.06]
    assert (ran.code, ran.last["limit"], ran.last["cost_usd"]) == (4, "cost", 0.12)
    assert user("run", "--json", "--max-turns", "1", "Go.").last["cost_usd"] is None


def test_the_cache_answers_an_identical_request(user, model):
    assert [user("run", "--cache", prompt).out for prompt in ("Go.", "Go.", "Other.")] == ["ok\n"] * 3
    assert len(model.requests) == 2


def test_a_plain_run_imports_nothing_heavy(user):
    # Beside click, which a plain install lacks, httpx loads its own command line and so rich.
    user.write("sitecustomize.py", "import sys\nsys.modules['click'] = None\n")
    user.env |= {"PYTHONPROFILEIMPORTTIME": "1", "PYTHONPATH": str(user.folder)}
    imported = {line.rpartition("|")[2].strip() for line in user("run", "Go.").err.splitlines()}
    heavy = {"cattrs", "rich", "pydantic", "genai_prices", "jsonschema_rs", "mcp", "httpcore", "pygments", "tomllib"}
    assert "agentctl_core.step" in imported and not heavy & imported


def test_version_and_completion(user):
    assert user("--version").out.startswith("agentctl 0.")
    user.env |= {"_AGENTCTL_COMPLETE": "complete_bash", "COMP_WORDS": "agentctl run --dispatch w", "COMP_CWORD": "3"}
    assert user().out.split() == ["wait"]


def test_an_image_goes_with_the_prompt(user, model):
    Path(user.workspace, "dot.gif").write_bytes(b"GIF89a\x01\x00\x01\x00\x00\x00\x00;")
    assert user("run", "-i", "dot.gif", "What is it?").code == 0
    assert "data:image/gif;base64,R0lGODlh" in json.dumps(model.requests[0])


def test_a_run_without_tools_starts_no_mcp_server(user):
    servers = user.write("mcp.json", '{"mcpServers": {"broken": {"command": "false"}}}')
    assert user("run", "--mcp-config", servers, "--tools", "none", "Hello.").out == "ok\n"


def test_long_integers_stay_whole_in_a_schema_and_its_answer(user, model):
    schema = user.write("s.json", f'{{"properties": {{"id": {{"maximum": {10**30 + 1}}}}}, "type": "object"}}')
    model.will(say(f'{{"id": {10**30 + 2}}}'), say(f'{{"id": {10**30 + 1}}}'))
    assert user("run", "--output-schema", schema, "Go.").out == f'{{"id": {10**30 + 1}}}\n'
