"""Against a real authorization server."""

import asyncio
import json
import shlex
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentctl import Agent, AgentctlError
from agentctl_shell.config import load_options
from agentctl_shell.tools.mcp import login
from support.browser import BROWSER, visit
from support.model import say, tool_results, use
from support.oauth_server import ASSERTION, MACHINE, protected_server
from support.programs import completions
from support.services import free_port


@pytest.fixture
def issuer(model, user, monkeypatch):
    for name, value in user.env.items():
        monkeypatch.setenv(name, value)
    model.respond = lambda request: say("done") if tool_results(request) else use(("mcp__vault__whoami", {}))
    with protected_server() as issuer:
        yield issuer


@pytest.fixture
def run(user, issuer):
    def run(**keys):
        agent = Agent(mcp_servers={"vault": {"url": issuer.url, **keys}}, workspace=user.workspace, allow=["*"])
        return completions(agent.run_sync("go").events)

    return run


@pytest.fixture
def account(user, issuer, monkeypatch):
    """`login` in this process, which pays for importing the SDK only once."""
    monkeypatch.setattr("webbrowser.open", visit)
    options = load_options(
        {"mcp_servers": {"vault": {"url": issuer.url}}}, env=user.env, cwd=user.workspace, notify=print
    )
    return lambda *scopes: login.Login("vault", options, user.env, print, scopes)


SIGNED_IN = [("ok", "You hold [redacted]")]


def test_the_printed_command_signs_in_and_no_token_is_shown_or_journalled(model, user, issuer):
    user.env["BROWSER"] = BROWSER
    config = user.write("mcp.json", json.dumps({"mcpServers": {"vault": {"url": issuer.url, "scopes": ["read"]}}}))
    arguments = ("run", "--json", "--id", "s", "--mcp-config", config, "--allow", "*", "go")
    refused = user(*arguments)
    assert (refused.code, model.requests, issuer.sign_ins) == (2, [], 0)

    signed_in = user(*shlex.split(refused.err.partition("To sign in: agentctl ")[2]))
    assert (signed_in.code, signed_in.out) == (0, "") and f"{issuer.origin}/authorize?" in signed_in.err
    assert [stat.S_IMODE(each.stat().st_mode) for each in (user.state / "oauth").iterdir()] == [0o600]

    ran = user(*arguments)
    assert completions(ran.events()) == SIGNED_IN
    seen = ran.out + ran.err + signed_in.err + user.journal("s").read_text() + json.dumps(model.requests)
    assert issuer.issued and not any(token in seen for token in issuer.issued)

    assert user("logout", "vault", "--url", issuer.url).err == "Signed out of `vault`.\n"
    assert not issuer.access


def test_runs_that_share_an_expired_token_refresh_it_once(issuer, account, run):
    asyncio.run(account().sign_in())
    issuer.access.clear()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: run(), range(3))) == [SIGNED_IN] * 3
    assert (issuer.refreshes, issuer.sign_ins) == (1, 1)


def test_every_run_on_a_shared_server_masks_its_tokens(model, user, issuer, account):
    asyncio.run(account().sign_in())
    agent = Agent(mcp_servers={"vault": {"url": issuer.url}}, workspace=user.workspace, allow=["*"])
    respond = model.respond

    def expire_and_respond(request):
        if len(model.requests) == 3:  # The second run refreshes the token, and the third only inherits it.
            issuer.access.clear()
        return respond(request)

    async def main():
        ended = [each async for each in agent.batch([1, 2, 3], "{{item}}", jobs=1)]
        return [completions((await agent.session(each.session)).events) for each in ended]

    model.respond = expire_and_respond
    assert asyncio.run(main()) == [SIGNED_IN] * 3 and issuer.refreshes == 1


def test_a_run_whose_token_is_gone_for_good_names_the_command(issuer, account, run):
    asyncio.run(account().sign_in())
    issuer.access.clear()
    issuer.refresh.clear()
    with pytest.raises(AgentctlError, match=f"agentctl login vault --url {issuer.url}$") as raised:
        run()
    assert (raised.value.exit_code, issuer.sign_ins) == (2, 1)
    asyncio.run(account().sign_in())
    assert run() == SIGNED_IN
    assert [asyncio.run(account().sign_out()) for _ in range(2)] == [True, None]


def test_a_call_that_needs_another_scope_is_not_made_and_says_how_to_get_it(issuer, account, run, caplog):
    asyncio.run(account().sign_in())
    issuer.wanted_scope = "write"
    [(outcome, output)] = run()
    assert outcome == "error" and "was not made" in output
    assert caplog.messages[-1].endswith(f"agentctl login vault --url {issuer.url} --scope=write")
    asyncio.run(account("write").sign_in())
    assert run() == SIGNED_IN


def test_a_token_goes_only_to_its_own_server(user, issuer, account):
    asyncio.run(account().sign_in())
    with protected_server() as other, pytest.raises(AgentctlError, match="needs a sign-in"):
        other.access = issuer.access  # It would take the token, were it sent.
        for token in other.access.values():
            token.resource = other.url
        Agent(mcp_servers={"vault": {"url": other.url}}, workspace=user.workspace).run_sync("go")


def test_a_machine_needs_no_browser_no_file_and_no_proxy_for_loopback(user, issuer, run, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("VAULT", MACHINE["client_secret"])
    keys = {"grant": "client_credentials", "issuer": issuer.origin, "client_id": "machine"}
    assert run(**keys, client_secret="${VAULT}") == SIGNED_IN
    assert run(grant="jwt_bearer", issuer=issuer.origin, assertion_token=ASSERTION) == SIGNED_IN
    assert not (user.state / "oauth").exists()
    with pytest.raises(AgentctlError, match=r"invalid_client.*`client_secret`"):
        run(**keys, client_secret="another-secret")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grant": "client_credentials"}, "need a `client_id`"),
        ({"grant": "jwt_bearer"}, "needs an `assertion_token`"),
        ({"client_id": "a"}, "needs an `issuer`"),
        ({"client_id": "a", "issuer": "http://127.0.0.1", "grant": "client_credentials"}, "either a `client_secret`"),
        ({"client_id": "a", "issuer": "http://127.0.0.1", "private_key": "key.pem"}, "in PEM form"),
    ],
)
def test_incomplete_credentials_are_explained(run, keys, message):
    with pytest.raises(AgentctlError, match=message):
        run(**keys)
