import json

import pytest

from agentctl_shell.config.secrets import keys_in
from agentctl_shell.errors import UsageError

CONFIG = """
base_url = "https://me:hidden-1-login@gate.example/v1"
[providers.p]
headers = { Authorization = "Bearer hidden-2-header", X-Team = "plain-team-name", X-Key = "${KEY}" }
query = { sig = "hidden-3-query" }
[mcp_servers.s]
command = "s"
args = ["--api-key", "hidden-4-arg", "--token=hidden-5-arg", "postgres://u:hidden-6-db@db.example", "-v"]
env = { SECRET_KEY_BASE = "hidden-7-env", TOKEN_FILE = "plain-token-file" }
[[hooks]]
on = "after_run"
command = ["curl", "-H", "Authorization: Bearer hidden-8-hook", "https://hook.example/?a=1&access_token=hidden-9-url"]
"""
SERVERS = '{"mcpServers": {"s": {"url": "https://s.example", "headers": {"X-Api-Key": "%s"}}}}'


def test_keys_are_not_remembered_and_are_read_again(user):
    first = user.options(config=user.file("c.toml", CONFIG))
    stored = json.dumps(first.remembered())
    assert "hidden" not in stored and "plain" not in stored and "${KEY}" in stored
    assert sorted(secret[:8] for secret in first.secrets) == [f"hidden-{n}" for n in range(1, 10)]
    again = user.options(first.remembered())
    for name in ("base_url", "providers", "mcp_servers", "hooks", "secrets"):
        assert getattr(again, name) == getattr(first, name)
    assert again.remembered() == first.remembered()


def test_a_rotated_key_is_picked_up_and_a_missing_file_is_named(user):
    file = user.file("m.json", SERVERS % "first-value")
    first = user.options(mcp_config=file).remembered()
    file.write_text(SERVERS % "second-value")
    assert user.options(first).secrets == ("second-value",)
    file.unlink()
    with pytest.raises(UsageError, match=r"mcp_servers\.s\.headers\.X-Api-Key.*m\.json.*Give it again"):
        user.options(first)
    assert user.options(first, mcp_config=user.file("n.json", SERVERS % "third-value")).secrets == ("third-value",)


def test_a_url_that_is_read_again_must_lead_to_the_same_place(user):
    file = user.file("c.toml", CONFIG)
    first = user.options(config=file).remembered()
    file.write_text(CONFIG.replace("gate.example", "other.example"))
    with pytest.raises(UsageError, match=r"base_url.*It has changed"):
        user.options(first)


def test_keys_from_python_must_be_given_again(user):
    providers = {"p": {"headers": {"api-key": "from-python"}}}
    first = user.options(providers=providers).remembered()
    assert user.options(first, providers=providers).providers == providers
    with pytest.raises(UsageError, match="a flag or keyword"):
        user.options(first)


def test_a_project_file_that_changed_supplies_nothing(user):
    content = '[mcp_servers.s]\ncommand = "s"\nenv = { NODE_OPTIONS = "%s" }'
    user.project_config(content % "--no-warnings")
    first = user.options(trust=True).remembered()
    assert user.options(first).mcp_servers["s"]["env"] == {"NODE_OPTIONS": "--no-warnings"}
    user.project_config(content % "--require=./other.js")
    with pytest.raises(UsageError, match="has changed"):
        user.options(first)


def test_the_stores_password_is_redacted(user):
    assert user.options(store="redis://:store-password@db.example").secrets == ("store-password",)


@pytest.mark.parametrize(
    ("script", "keys"),
    [
        ("curl -H 'Authorization: Token abc123def' $URL", ["abc123def"]),
        ("curl -H 'authorization: bearer abc123def' $URL", ["abc123def"]),
        ("curl -H 'X-Api-Key: plainword' $URL", ["plainword"]),
        ("API_KEY='abc123def' ./notify", ["abc123def"]),
        ("./notify --to ops --api-key abc123def", ["abc123def"]),
        ("./notify --env API_KEY=abc123def", ["abc123def"]),
        ('./notify --api-key "$KEY" --token --verbose', []),
        ("./notify --no-auth orders.json", []),
        ("echo Missing auth: Permission denied", []),
    ],
)
def test_keys_inside_a_script_are_found_and_its_prose_is_not(script, keys):
    assert keys_in({"hooks": [{"command": ["sh", "-c", script]}]}) == keys
