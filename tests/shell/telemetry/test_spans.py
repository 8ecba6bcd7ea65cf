import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentctl_shell.telemetry.spans import Spans
from agentctl_shell.telemetry.variables import traceparent
from support.a2a_server import TOKEN, Server
from support.collector import Collector, spans_of
from support.eventful import eventful
from support.model import say, tool_results, use, words
from support.services import free_port
from support.user import ROOT, until

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CALLER = f"00-{TRACE}-{SPAN}-01"
READ = use(("read", {"path": "note.txt"}))


@pytest.fixture
def collector(user):
    with Collector() as server:
        user.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = server.url
        yield server


def test_a_run_is_an_agent_span_over_model_calls_and_tools_with_no_content(user, model, collector):
    model.will([b'data: {"id": "reply-1", "model": "m-2026", "choices": []}\n\n', *READ], say("It is 8142."))
    user.env["HTTP_PROXY"] = f"http://127.0.0.1:{free_port()}"  # A collector on this machine is reached without it.
    ran = user("run", "--json", "--quiet", "--max-output-tokens", 70, "--id", "s", "Which door?")
    assert (ran.code, ran.err) == (0, "")
    run, first, tool, second = collector.named("")
    assert [run.name, first.name, tool.name] == ["invoke_agent agentctl", "chat m", "execute_tool read"]
    assert [s.attributes["langfuse.observation.type"] for s in (run, first, tool)] == ["agent", "generation", "tool"]
    assert (run.parent, first.parent, tool.parent, second.parent) == ("", run.id, run.id, run.id)
    assert (run.kind, first.kind, run.resource["service.name"]) == (1, 3, "agentctl")  # internal, client
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "gen_ai.request.max_tokens": 70,
        "server.address": "127.0.0.1",
        "server.port": model.server_address[1],
        "gen_ai.response.id": "reply-1",
        "gen_ai.response.model": "m-2026",
        "gen_ai.conversation.id": "s",
        "gen_ai.usage.input_tokens": 50,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.response.finish_reasons": ["tool_use"],
        "gen_ai.response.time_to_first_chunk": ran.events("message_completed")[0]["first_token_ms"] / 1000,
    }
    assert expected.items() <= first.attributes.items()
    assert tool.end_ms - tool.start_ms == ran.events("tool_completed")[0]["duration_ms"]
    assert {path for path, _, _ in collector.requests} == {"/v1/traces"}
    assert not any(word in body for _, _, body in collector.requests for word in (b"door", b"8142.", b"note.txt"))


def test_content_headers_and_names_are_sent_when_asked_for(user, model, collector):
    user.env |= {
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/own",
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Basic%20cGstbGY6c2stbGY=",
        "OTEL_SERVICE_NAME": "nightly",
    }
    (user.workspace / "env.txt").write_text("cGstbGY6c2stbGY=")
    model.will(use(("bash", {"command": "cat note.txt env.txt; env | grep -c OTLP_HEADERS; true"})), say("8142"))
    assert user("run", "--allow", "bash", "Which door?").code == 0
    run, first, tool, second = collector.named("")
    asked = [{"role": "user", "parts": [{"type": "text", "content": "Which door?"}]}]
    assert json.loads(first.attributes["gen_ai.input.messages"]) == asked
    assert [message["role"] for message in json.loads(second.attributes["gen_ai.input.messages"])] == ["tool"]
    assert json.loads(run.attributes["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "8142"}]
    assert tool.attributes["gen_ai.tool.call.result"] == tool_results(model.requests[1])[0]
    assert tool.attributes["gen_ai.tool.call.result"].split()[-2:] == ["8142.", "[redacted]0"]
    path, headers, _ = collector.requests[0]
    assert (path, headers["authorization"]) == ("/own", "Basic cGstbGY6c2stbGY=")
    assert run.resource["service.name"] == "nightly"


def test_sub_agents_nest_and_a_pause_and_a_crash_stay_in_one_trace(user, model, collector):
    eventful(user, model)
    by_id = {span.id: span for span in collector.spans}
    assert len(by_id) == len(collector.spans) and len({span.trace for span in collector.spans}) == 1
    assert all(span.parent in by_id for span in collector.spans if span.name != "invoke_agent agentctl")
    paused, crashed, completed = collector.named("invoke_agent agentctl")
    assert (paused.attributes["agentctl.status"], paused.events) == (
        "paused",
        ["retry_scheduled", "tool_review_requested"],
    )
    assert (crashed.failed, crashed.attributes["error.type"], completed.failed) == (True, "crashed", False)
    assert collector.named("execute_tool bash")[0].parent == crashed.id
    assert collector.named("chat")[0].attributes["error.type"] == "rate_limit"
    reviewers = collector.named("invoke_agent reviewer")
    assert [span.parent for span in reviewers] == [span.id for span in collector.named("execute_tool delegate")]
    for reviewer in reviewers:
        assert [s.name for s in collector.named("") if s.parent == reviewer.id] == [
            "chat m",
            "execute_tool grep",
            "chat m",
        ]


def test_a_stream_that_a_kill_cut_is_reported_by_the_next_run(user, model, collector):
    model.will([*words("Half"), 30], say("Whole"))
    process = user.start("run", "--id", "s", "Hi")
    until(lambda: model.requests)
    process.kill()
    process.wait()
    assert user("resume", "s").code == 0
    assert [span.attributes.get("error.type") for span in collector.named("chat")] == ["crashed", None]


def test_a_session_keeps_to_the_trace_that_it_began_in_and_a_fork_does_not(user, collector):
    user.env["TRACEPARENT"] = CALLER
    user("run", "--id", "s", "One")
    del user.env["TRACEPARENT"]
    user("resume", "s", "Two")
    user.env["TRACEPARENT"] = f"00-{'a' * 32}-{'b' * 16}-01"
    user("resume", "s", "Three")
    runs = collector.named("invoke_agent")
    assert {span.trace for span in collector.spans} == {TRACE}
    assert [(run.parent, run.links) for run in runs] == [(SPAN, []), (SPAN, []), (SPAN, [("a" * 32, "b" * 16)])]
    assert TRACE not in user("export", "s").out
    collector.spans.clear()
    assert user("fork", "s", "--at", "4", "Four").code == 0
    assert len({span.trace for span in collector.spans} - {TRACE}) == 1 and len(collector.named("invoke_agent")) == 1


@pytest.mark.parametrize(
    "variables",
    [
        {"TRACEPARENT": CALLER[:-1] + "0"},
        {"OTEL_TRACES_SAMPLER": "parentbased_always_off"},
        {"OTEL_SDK_DISABLED": "True"},
        {"OTEL_TRACES_EXPORTER": "None"},
        {"OTEL_TRACES_EXPORTER": "zipkin"},
    ],
)
def test_nothing_is_sent_if_the_caller_or_the_environment_says_so(user, collector, variables):
    user.env |= variables
    assert user("run", "Hi").out == "ok\n"
    assert not collector.requests


@pytest.mark.parametrize(
    "variables",
    [{"OTEL_BSP_MAX_QUEUE_SIZE": "100"}, {"OTEL_TRACES_EXPORTER": "console,otlp"}, {"OTEL_PYTHON_CONTEXT": "missing"}],
)
def test_settings_of_the_sdk_neither_stop_spans_nor_reach_stderr(user, collector, variables):
    user.env |= variables
    assert user("run", "--quiet", "Hi").err == ""
    assert [span.name for span in collector.named("")] == ["invoke_agent agentctl", "chat m"]


def test_an_endpoint_that_is_no_url_gets_a_notice(user, collector):
    user.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url.removeprefix("http://")
    ran = user("run", "--quiet", "Hi")
    assert (ran.code, ran.out) == (0, "ok\n") and "must begin with http://" in ran.err


def test_a_decision_between_two_runs_is_on_the_span_of_the_next(user, model, collector):
    model.will(use(("bash", {"command": "true"})), say("ok"))
    user("run", "--id", "s", "One")
    user("approve", "s", "--all", "--no-resume")
    user("resume", "s")
    user("resume", "s", "Two")
    assert [run.events for run in collector.named("invoke_agent")] == [["tool_review_requested"], ["tool_reviewed"], []]


def test_a_trace_goes_on_through_a_remote_agent_its_commands_and_its_mcp_servers(user, model, collector):
    def respond(request):
        if tool_results(request):
            return say("done")
        if "Far away." not in json.dumps(request["messages"]):
            return use(("delegate", {"agent": "far", "task": "Far away."}))
        return use(("bash", {"command": "printenv TRACEPARENT"}), ("mcp__s__echo", {}))

    model.respond = respond
    table = {"command": sys.executable, "args": [str(ROOT / "tests/support/faulty_mcp_server.py")]}
    server = Server(
        user, "--allow", "*", "--mcp-config", user.write("m.json", json.dumps({"mcpServers": {"s": table}}))
    )
    user.env |= {"TRACEPARENT": CALLER, "FAR_TOKEN": TOKEN}
    config = user.write("c.toml", f'[agents.far]\nurl = "{server.url}"\ntoken_env = "FAR_TOKEN"')
    assert user("run", "--config", config, "--allow", "delegate", "Go.").code == 0
    until(lambda: len(collector.named("invoke_agent")) == 2)
    [delegate], [command], [echo] = (collector.named(f"execute_tool {name}") for name in ("delegate", "bash", "mcp"))
    assert {span.parent for span in collector.named("invoke_agent")} == {SPAN, delegate.id}
    printed, echoed = tool_results(model.requests[2])
    assert printed.strip() == f"00-{TRACE}-{command.id}-01"
    assert json.loads(echoed)["_meta"]["traceparent"] == f"00-{TRACE}-{echo.id}-01"

    server.http.headers["traceparent"] = CALLER
    server.send("More.", contextId=server.rpc("ListTasks")["tasks"][0]["contextId"])
    until(lambda: len(collector.named("invoke_agent")) == 3)
    assert {span.trace for span in collector.spans} == {TRACE}


def test_each_check_is_a_span_that_its_command_joins(user, collector):
    check = "test -e seen; passed=$?; printenv TRACEPARENT > seen; exit $passed"
    assert user("run", "--until", check, "Go.").code == 0
    [run], checks = collector.named("invoke_agent"), collector.named("check until")
    assert [(each.parent, each.attributes["gen_ai.evaluation.score.label"]) for each in checks] == [
        (run.id, "fail"),
        (run.id, "pass"),
    ]
    assert user.read("seen").strip() == f"00-{run.trace}-{checks[1].id}-01"


def test_a_hand_over_ends_a_run_without_an_error():
    def event(seq, type, **fields):
        return {"seq": seq, "type": type, "ts": "2026-01-01T00:00:00Z", "session": "s", **fields}

    spans = Spans("", "", with_content=False)
    spans.add(event(1, "run_started", model="p/m", resumed=False))
    [run] = spans.add(event(2, "run_handed_over"))
    assert (run.error, run.attributes["agentctl.status"]) == ("", "handed_over")
    assert spans.add(event(3, "run_started", model="p/m", resumed=True)) == []


def test_grpc(user):
    import grpc
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

    received = []

    class Service(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.extend((span.name, dict(context.invocation_metadata())["team"]) for span in spans_of(request))
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
    url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    user.env |= {
        f"OTEL_EXPORTER_OTLP_{k}": v for k, v in {"ENDPOINT": url, "PROTOCOL": "grpc", "HEADERS": "team=a"}.items()
    }
    user.env["http_proxy"] = f"http://127.0.0.1:{free_port()}"
    server.start()
    try:
        ran = user("run", "--quiet", "Hi")
    finally:
        server.stop(0).wait()
    assert (ran.err, received) == ("", [("chat m", "a"), ("invoke_agent agentctl", "a")])


@pytest.mark.parametrize("fault", ["down", "hanging", 503, 401])
def test_a_failing_collector_changes_nothing(user, collector, fault):
    user.env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "600"  # an exit that waited for the exporter would outlast the test
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if fault == "down":
            user.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        collector.status = fault if isinstance(fault, int) else None
        ran = user("run", "--quiet", "Hi")
    assert (ran.code, ran.out, ran.err) == (0, "ok\n", "")
    assert bool(collector.requests) == (fault != "down")


def test_without_the_extra_there_is_one_notice(user, collector):
    user.write("opentelemetry.py", "raise ImportError('not installed')")
    user.env["PYTHONPATH"] = str(user.folder)
    ran = user("run", "Hi")
    assert (ran.code, ran.out, ran.err.count('pip install ".[otel]"')) == (0, "ok\n", 1)


def test_without_an_endpoint_nothing_is_imported(user):
    user.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = user("run", "Hi").err
    assert "agentctl_shell.runtime.runner" in imported
    assert "opentelemetry" not in imported and "agentctl_shell.telemetry.spans" not in imported


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        (f" {CALLER}\n", CALLER),
        (f"01{CALLER[2:]}-more", CALLER),
        *(
            (bad, "")
            for bad in ("", "junk", f"ff{CALLER[2:]}", f"00-{'0' * 32}-{SPAN}-01", f"00-{TRACE}-{'0' * 16}-01")
        ),
    ],
)
def test_traceparent(given, taken):
    assert traceparent({"TRACEPARENT": given}) == taken
