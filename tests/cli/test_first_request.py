import json

from support.model import say

MAX_TOKENS = 2500
CHARACTERS_PER_TOKEN = 3  # The starter's tokenizer takes more than this for JSON and English.


def test_the_first_request_is_small_and_its_prompt_holds_for_the_session(user, model):
    model.will(say("ok"), say("ok"))
    assert user("run", "--id", "s", "Go.").code == user("resume", "s", "More.", "--allow", "bash").code == 0
    first, second = model.requests
    assert len(json.dumps(first)) < MAX_TOKENS * CHARACTERS_PER_TOKEN
    assert first["messages"][0] == second["messages"][0] and str(user.workspace) in first["messages"][0]["content"]


def test_a_users_tool_takes_the_place_of_a_newer_built_in(user):
    config = user.write("c.toml", '[tools.process]\ncommand = ["a"]\n[tools.fetch]\ncommand = ["a"]')
    listed = user("tools", "--all", "--json", "--config", config).events()
    assert [each["category"] for each in listed if each["name"] in ("process", "fetch")] == ["programs"] * 2
