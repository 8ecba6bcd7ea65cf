import time

import attrs
import pytest

from agentctl_shell.prompt.instructions import MAX_BYTES
from agentctl_shell.prompt.skills import describe, skill_folders
from agentctl_shell.prompt.surroundings import git_branch
from agentctl_shell.prompt.system import GUIDANCE


def test_the_prompt_has_the_facts(user):
    user.file(".git/HEAD", "ref: refs/heads/fix/login\n")
    system = user.settings(allow=["bash(pytest *)", "edit", "deploy(x)"], deny="write", sandbox="workspace").system
    assert system.startswith(GUIDANCE)
    for fact in (str(user.work), time.strftime("%Y-%m-"), "branch: fix/login", "only in the workspace", "no network"):
        assert fact in system
    assert "without asking: read, edit, grep, find, bash(pytest *). " in system and "refused: write" in system


@pytest.mark.parametrize(
    ("given", "facts"),
    [
        ({"reviewer": "present"}, ["asks the user", "The user is there"]),
        ({"reviewer": "later"}, ["stops the run", "Nobody is there"]),
        ({"reviewer": "nobody"}, ["call is refused", "Nobody is there"]),
        ({"reviewer": "present", "on_ask": "deny"}, ["call is refused"]),
        ({"allow": "*"}, ["Your tools run without asking"]),
        ({"allow": "*", "ask": "bash(rm *)"}, ["but not bash(rm *)"]),
    ],
)
def test_the_prompt_says_who_can_answer(user, given, facts):
    assert [fact for fact in facts if fact not in user.settings(**given).system] == []


def test_the_prompt_lists_the_files_that_fit_and_may_be_read(user):
    names = (
        "a.txt",
        ".env",
        "src/app/b.py",
        "private/c.txt",
        "src/d.pem",
        "two\nlines",
        *(f"many/{n}" for n in range(40)),
    )
    for name in names:
        user.file(f"work/{name}", "")
    (user.work / "out").symlink_to(user.root)
    system = user.settings(deny="read(private)", ask="read(*.pem)").system
    assert system.endswith("tools take: a.txt, many/, out, src/app/b.py")
    assert "a.txt" not in user.settings(deny="read").system + user.settings(tools="bash").system


def test_the_branch_of_a_linked_work_tree_and_of_a_detached_head(user):
    user.file("work/.git", "gitdir: ../main/.git/worktrees/w\n")
    assert git_branch(user.work) is None
    head = user.file("main/.git/worktrees/w/HEAD", "ref: refs/heads/side\n")
    assert git_branch(user.work) == "side"
    head.write_text("0" * 40)
    assert git_branch(user.work) is None


def test_system_replaces_all_and_a_profile_only_the_guidance(user):
    assert user.settings(system="").system == ""
    system = user.settings(system="Be terse.", output_schema={"type": "integer"}).system
    assert system.startswith("Be terse.\n\nYour final") and system.endswith('{"type":"integer"}')
    of_profile = user.settings(agent="coder").system
    assert GUIDANCE not in of_profile and str(user.work) in of_profile


def test_notes_add_up_and_reach_every_agent(user):
    user.own_config('note = "One."')
    first = user.settings(system="Be terse.", note=["Two, too."], agents={"a": {"system": "Scout.", "deny": "bash"}})
    assert first.system == "Be terse.\n\nOne.\n\nTwo, too."
    (scout,) = first.agents
    assert scout.system.endswith("One.\n\nTwo, too.") and str(user.work) in scout.system
    assert "refused: bash" in scout.system
    assert user.settings(first) == first
    assert user.settings(first, note="Three.").system == first.system + "\n\nThree."


def test_a_session_keeps_its_facts_also_if_the_first_release_began_it(user):
    first = user.settings()
    user.file(".git/HEAD", "ref: refs/heads/other\n")
    assert user.settings(first, allow="bash", reviewer="present").system == first.system
    # The digest is the one that 68b944b stored for this workspace.
    old_options = {"workspace": "/", "prompt_marks": {"": 3553348827}}
    assert user.settings(attrs.evolve(first, system="Old.", options=old_options)).system == "Old."


def test_instructions_run_from_the_repositorys_root_down(user):
    user.file("AGENTS.md", "Above.")
    user.file("work/AGENTS.md", "Here.")
    assert "Above." not in user.settings().system
    user.file(".git", "gitdir: elsewhere")
    assert user.settings().system.endswith("../AGENTS.md:\nAbove.\n\nInstructions from AGENTS.md:\nHere.")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_instructions_as_editors_save_them(user, encoding):
    user.file("work/AGENTS.md", "Café\r\n“Go”\r\n".encode(encoding))
    assert user.settings().system.endswith(":\nCafé\n“Go”")


def test_long_instructions_are_cut_between_characters(user):
    user.file("work/AGENTS.md", "世" * MAX_BYTES)
    assert user.settings().system.endswith(":\n" + "世" * (MAX_BYTES // 3))
    assert "64 KiB" in user.notices[0]


@pytest.mark.parametrize(("target", "followed"), [("work/x.md", True), ("x.md", False), ("work/.git/config", False)])
def test_links_are_followed_only_to_the_projects_own_files(user, target, followed):
    (user.work / "AGENTS.md").symlink_to(user.file(target, "Linked."))
    assert ("Linked." in user.settings().system, not user.notices) == (followed, followed)


def test_skills_are_listed_and_not_included(user):
    user.file(".git/HEAD", "")
    user.file(".agents/skills/pdf/SKILL.md", "---\nname: pdf\ndescription: Fill forms\n---\nThe body.")
    user.file(".agents/skills/zip/SKILL.md", "Replaced.")
    user.file("work/.agents/skills/zip/SKILL.md", "# Zip\n\nPack files.\n\nThe body.")
    assert user.settings().system.splitlines()[-2:] == [
        "- pdf (../.agents/skills/pdf/SKILL.md): Fill forms",
        "- zip (.agents/skills/zip/SKILL.md): Pack files.",
    ]
    assert skill_folders(user.options()) == (user.root / ".agents/skills/pdf", user.work / ".agents/skills/zip")
    assert "Skills" not in user.settings(tools="bash").system


def test_a_skill_that_links_out_of_the_project_opens_no_folder(user):
    (user.work / ".agents/skills").mkdir(parents=True)
    (user.work / ".agents/skills/out").symlink_to(user.file("out/SKILL.md", "Outside.").parent)
    assert skill_folders(user.options()) == () and "Skills" not in user.settings().system


def test_skills_in_the_users_home_are_listed_unless_the_project_has_one_of_that_name(user):
    own = user.file(".agents/skills/haiku/SKILL.md", "Writes poems.")
    user.file(".agents/skills/zip/SKILL.md", "Replaced.")
    user.file("work/.agents/skills/zip/SKILL.md", "Packs.")
    assert user.settings().system.endswith(
        f"- haiku ({own}): Writes poems.\n- zip (.agents/skills/zip/SKILL.md): Packs."
    )
    assert own.parent in skill_folders(user.options())


@pytest.mark.parametrize(
    "description",
    [
        "description: Use when: it's late",
        "description: Use when: it's late # a comment",
        "Description : 'Use when: it''s late'",
        'description: "Use\\u0020when:\\nit\'s late"',
        "description: >-\n  Use when:\n\n  it's late",
        "description: |\n  Use when:\n  it's late\nlicense: MIT",
        "description:\n  Use when: it's\n  late\nmetadata:\n  description: other",
    ],
)
def test_front_matter_as_people_write_it(description):
    assert describe(f"\n--- \nname: 'x'\n# note\n{description}\n---\nBody") == ("x", "Use when: it's late")
