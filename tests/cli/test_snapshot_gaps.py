"""Only a call that can change the workspace makes `diff` and `undo` miss a snapshot."""

from support.model import say, use


def test_an_artifact_before_the_first_change_is_no_gap(user, model):
    artifact, write = ("create_artifact", {"name": "a.md", "text": "a"}), ("write", {"path": "b", "content": "b"})
    model.will(use(artifact), use(write), say("Done."))
    options = ("--snapshot", "--allow", "write", "--output-dir", str(user.workspace.parent / "out"))
    ran = user("run", "--id", "s", "--json", *options, "Go.")
    assert [each["outcome"] for each in ran.events("tool_completed")] == ["ok", "ok"]
    assert (user("diff", "s").code, user("undo", "s").code, (user.workspace / "b").exists()) == (0, 0, False)
