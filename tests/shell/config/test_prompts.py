import pytest

from agentctl_shell.config import skill_folders
from agentctl_shell.prompt.skills import describe
from agentctl_shell.prompt.system import DEFAULT, MAX_INSTRUCTION_BYTES


def test_the_default_is_short_and_system_replaces_it(user):
    assert user.settings().system == DEFAULT and len(DEFAULT) < 100
    assert user.settings(system="").system == ""
    system = user.settings(system="Be terse.", output_schema={"type": "integer"}).system
    assert system.startswith("Be terse.\n") and system.endswith('{"type":"integer"}')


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
    user.file("work/AGENTS.md", "世" * MAX_INSTRUCTION_BYTES)
    assert user.settings().system.endswith(":\n" + "世" * (MAX_INSTRUCTION_BYTES // 3))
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
    assert user.settings(tools="bash").system == DEFAULT


def test_a_skill_that_links_out_of_the_project_opens_no_folder(user):
    (user.work / ".agents/skills").mkdir(parents=True)
    (user.work / ".agents/skills/out").symlink_to(user.file("out/SKILL.md", "Outside.").parent)
    assert (skill_folders(user.options()), user.settings().system) == ((), DEFAULT)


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
