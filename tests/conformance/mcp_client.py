"""Plays a user of agentctl for MCP's conformance suite, which starts `mcp_client.py URL` once for each scenario.

The user writes the server's config, starts a run whose model calls every tool, and types each `agentctl login` that
the run prints.
"""

import fcntl
import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

import httpx

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.browser import BROWSER
from support.model import ScriptedModel, say, tool_results, use
from support.user import User

MAX_SIGN_INS = 3


def issuer_of(url):
    """A user would find it in the server's manual."""
    address = httpx.URL(url)
    metadata = address.copy_with(path=f"/.well-known/oauth-protected-resource{address.path}")
    return httpx.get(metadata, trust_env=False).json()["authorization_servers"][0]


def assertion_for(url, issuer, given):
    """A company's identity provider issues it, and that exchange is no part of agentctl."""
    kinds = {"subject_token_type": "id_token", "requested_token_type": "id-jag"}
    form = {name: f"urn:ietf:params:oauth:token-type:{kind}" for name, kind in kinds.items()}
    form |= {"grant_type": "urn:ietf:params:oauth:grant-type:token-exchange", "subject_token": given["idp_id_token"]}
    form |= {"audience": issuer, "resource": url, "client_id": given["idp_client_id"]}
    return httpx.post(given["idp_token_endpoint"], data=form, trust_env=False).json()["access_token"]


def server_table(url, scenario, given):
    table = {"url": url, "accept_defaults": True}
    if "client_id" in given:
        table |= {"issuer": issuer_of(url), "client_id": given["client_id"]}
        table |= {"private_key": given.get("private_key_pem"), "client_secret": given.get("client_secret")}
    if "client-credentials" in scenario:
        table["grant"] = "client_credentials"
    if "idp_id_token" in given:
        table |= {"grant": "jwt_bearer", "assertion_token": assertion_for(url, table["issuer"], given)}
    if "metadata-backcompat" in scenario:
        table["skip_issuer_check"] = True
    if "cimd" in scenario:
        table["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"  # It is never fetched.
        table["redirect_uri"] = "http://127.0.0.1:0/callback"
    return table


def call_every_tool(request):
    tools = [
        each["function"] for each in request.get("tools", ()) if not each["function"]["name"].endswith("resources")
    ]
    if tool_results(request) or not tools:
        return say("done")
    return use(*((tool["name"], dict.fromkeys(tool["parameters"].get("required", ()), 1)) for tool in tools))


def play(user, table):
    config = user.write("mcp.json", json.dumps({"mcpServers": {"suite": table}}))
    for left in range(MAX_SIGN_INS, -1, -1):
        ran = user("run", "--mcp-config", config, "--tools", "suite", "--allow", "*", "Call every tool.")
        print(ran.err, file=sys.stderr)
        if not (left and (printed := re.search(r"agentctl (login .*)", ran.err))):
            break
        ran = user(*shlex.split(printed[1]))
        print(ran.err, file=sys.stderr)
        if ran.code:
            break
    return ran.code


def main(url):
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT") or "{}")
    with open(__file__) as lock, tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The suite starts all of its scenarios at once.
        model.respond, user = call_every_tool, User(Path(folder), model)
        user.env["BROWSER"] = BROWSER
        return play(user, server_table(url, os.environ.get("MCP_CONFORMANCE_SCENARIO", ""), given))


if __name__ == "__main__":
    sys.exit(main(sys.argv[-1]))
