import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentctl_shell import disk
from agentctl_shell.process import markers, output
from agentctl_shell.redaction import MASK, Redactor, write_back
from agentctl_shell.redaction.patterns import REACH
from support.file_tools import KEY, Files

SECRET = "madeUp4Tests9Zq7Lw2xVn8RtB"
BODY = [f"{SECRET}+{n}/{SECRET}" for n in range(3)] + ["Zq7Lw2x="]
KIND = "RSA PRIVATE KEY"
PEM = "\n".join([f"-----BEGIN {KIND}-----", *BODY, f"-----END {KIND}-----", ""])


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "export GITHUB_TOKEN='{}'\n",
        "api/.env:3:DB_PASSWORD={}",
        '["A=1", "STRIPE_KEY={}"]',
        "postgres://app:{}@db/shop and redis://:{}@cache",
        "aws_secret_access_key = {}",
        "İ production:\n  password: {}\n  secret_key_base: '{}'\n",
        '{"apiKey": "{}", "access_token":"{}"}',
        "spring.datasource.password={}",
        "origin\thttps://{}@git.example/a/b.git (fetch)",
        "extraheader = AUTHORIZATION: basic {}\n> Authorization: Bearer {}",
        "//registry.example/:_authToken={}",
        "machine a.example\n  login me\n  password {}\n",
    ],
)
def test_a_secret_is_known_by_its_form(text):
    assert Redactor().result(text.replace("{}", SECRET)) == text.replace("{}", MASK)


def test_a_token_is_known_by_its_issuers_prefix():
    assert Redactor().result(f"Logged in with ghp_{SECRET}.") == f"Logged in with {MASK}."


def test_a_passphrase_is_no_name_in_source_code():
    assert Redactor().result("DB_PASSWORD=purple-otter-lamp") == f"DB_PASSWORD={MASK}"


@pytest.mark.parametrize(
    "text",
    [
        "token = read_token_from_file2()\npassword=request.form['password']",
        "configure(SECRET_KEY=settings.oauth2_secret, API_KEY=DEFAULT_API_KEY_V2, TOKEN=make_b64token(1))",
        "secret: Uint8Array, password = args.s3_password, apiKey: base64EncodedKey, secret = sha256Hex(a1b2c3d4)",
        '{"nextPageToken": "Zq7Lw2xVn8RtB4", "password": "password123"} password: ${DB_PW1} ssh://deploy@host',
        "API_KEY=your-api-key-here\nAPI_TOKEN=$OTHER_S3TOKEN\nKEY_FILE=/run/a8f3e9c1/key\nMAX_TOKENS=10000000",
        "postgres://user:password@host postgres://pg:pg@db x://{user}:{word}@h x://u:$PW@h http://h:80/a@b",
        f'if line == "-----BEGIN {KIND}-----":\n    return parseEncryptedBlock(line)',
        "COMMIT=9f86d081884c7d659a2feaa0c55ad015a3bf4f1b\nPUBLIC_KEY=9f86d081884c7d659a2feaa0c55ad",
    ],
)
def test_ordinary_text_stays_whole(text):
    assert Redactor().result(text) == text


@pytest.mark.parametrize(
    "text",
    [
        PEM,
        PEM.replace("\n", "\r\n"),
        json.dumps({"private_key": PEM}),
        PEM[:100],
        PEM[PEM.index(BODY[1]) :],
        "".join(f"id:{n}:{line}\n" for n, line in enumerate(PEM.splitlines())),
    ],
)
def test_no_line_of_a_private_key_is_left(text):
    masked = Redactor().result(text)
    assert "Zq7" not in masked and masked.count("\n") == text.count("\n")


def test_commands_keep_the_users_variables_and_placeholders_are_words(tmp_path):
    env = {"GH_TOKEN": SECRET, "DB_URL": "x://a:p%40ss4word1@b", "PIN": "8142", "OWN": KEY}
    env |= {"JWT_SECRET": "development", "GIT_CONFIG_KEY_0": "safe.directory", "PWD": "/tmp/a8f3e9c1"}
    redactor = Redactor([KEY, "lm-studio", "sk-no-key-required"]).protect(env, tmp_path, ["PIN"])
    words = "lm-studio sk-no-key-required development safe.directory /tmp/a8f3e9c1"
    assert redactor.result(f"{SECRET} p@ss4word1 8142 {KEY} {words}") == f"{MASK} " * 4 + words
    assert redactor.text(f"{SECRET} 8142") == f"{SECRET} {MASK}"
    assert set(env) - set(redactor.environment(env)) == {"OWN"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", '\ufeffdb_password = "{}" # ours\r\n'),
        ("api/.env.local", "export TOKEN={} # ours\n"),
        ("../.aws/credentials", "[default]\naws_secret_access_key={}\n"),
        ("../.netrc", "default password {} login me\n"),
        ("../.pgpass", "db:5432:*:app:{}\n"),
        ("../.docker/config.json", '{"auths":{"a":{"auth":"{}"}}}'),
    ],
)
def test_a_value_from_a_secret_file_is_known_in_any_text(files, name, content):
    files.put(name, content.replace("{}", SECRET))
    assert files.redactor.result(f"got {SECRET}!") == f"got {MASK}!"


def test_files_that_appear_or_are_named_later_count(files):
    assert files.redactor.result(SECRET) == SECRET
    files.put(".env", "TOKEN=first4Tests9Zq7")
    files.put("a/b/c/.env", f"token: {SECRET}")
    files.redactor.refresh("cd a/b/c && cut -c8- .env")
    assert files.redactor.result(f"first4Tests9Zq7 {SECRET}") == f"{MASK} {MASK}"


def test_partial_reads_searches_and_previews_show_no_secret(files):
    files.put("deep/in/here/notes", PEM)
    files.put("deep/in/here/.npmrc", f"x:_password = {SECRET}x\n")
    assert files("read", path="deep/in/here/notes", offset=3, limit=1).output.startswith(f"{MASK}\n")
    assert files("grep", pattern="Zq7").output == "No matches."
    preview = files.prepare("edit", path="deep/in/here/notes", old="END", new="end").preview
    assert MASK in preview and "Zq7" not in preview


@settings(max_examples=30)
@given(st.integers(-400, 400), st.sampled_from([1000, 4 * REACH, 4 * REACH + 99]))
def test_where_blocks_are_cut_changes_nothing(shift, size):
    secrets = f"{KEY} é TOKEN={SECRET} x://a:{SECRET}@b\n{PEM}".encode()
    data = b"\xff" * (3 * REACH + shift) + (secrets + b" " * (REACH - len(secrets))) * 6
    redactor = Redactor([KEY])
    streamed = b"".join(redactor.stream_bytes(data[at : at + size] for at in range(0, len(data), size)))
    assert streamed.decode(errors="surrogateescape") == redactor.result(data.decode(errors="surrogateescape"))
    assert b"Zq7" not in streamed and KEY.encode() not in streamed


@pytest.mark.parametrize(
    ("input", "is_refused"),
    [
        ({"command": f"cat > new <<END\nDB_PASSWORD={MASK}\nEND"}, True),
        ({"command": f"cd conf && echo 'plain: {MASK}' > app.yml"}, True),
        ({"command": f"curl -H 'Authorization: Bearer {MASK}' localhost"}, True),
        ({"settings": [{"dsn": f"postgres://app:{MASK}@db"}]}, True),
        ({"name": "x", "value": MASK}, True),
        ({"command": f"echo 'Keys show as `{MASK}`.' >> README.md"}, False),
        ({"command": f"echo 'MASK = \"{MASK}\"' > mask.py"}, False),
        ({"command": "echo port: 1 >> conf/app.yml"}, False),
    ],
)
def test_a_call_may_not_carry_a_mask_to_a_secrets_place(files, input, is_refused):
    files.put("conf/app.yml", f"plain: {KEY}\n")
    files.put("README.md", "# Docs\n")
    assert bool(write_back.objection(input, files.redactor)) == is_refused


@pytest.mark.parametrize("content", [f"A_TOKEN={SECRET}\n", f"url: x://a:{SECRET}@b\n", PEM])
def test_a_write_may_not_put_a_mask_over_a_secret(files, content):
    path = files.put("a", f"{content}port 1\n")
    refusal = files("write", path="a", content=files("read", path="a").output.replace("port 1", "port 2"))
    assert refusal.is_error and "use `edit`" in refusal.output
    assert not files("edit", path="a", old="port 1", new=f"port 2, and {MASK} is a word").is_error
    assert path.read_text().startswith(content)


@pytest.mark.parametrize("content", ["PORT=2\n", "A_TOKEN=***\nPORT=2\n"])
def test_a_write_may_not_erase_the_secrets_of_a_secret_file(files, content):
    path = files.put(".env", f"A_TOKEN={SECRET}\nPORT=1\n")
    assert "use `edit`" in files("write", path=".env", content=content).output
    assert SECRET in path.read_text()


def test_a_mask_in_a_new_file(files):
    assert files("write", path=".env.new", content=f"TOKEN={MASK}").is_error
    noted = files("write", path="docs.md", content=f"TOKEN={MASK}")
    assert not noted.is_error and "not the secret" in noted.output


def ended(folder, printed):
    (folder / markers.segment("stdout", 0)).write_bytes(printed.encode())
    (folder / markers.ENDED).write_text("exit 0")
    return folder


def test_the_output_that_stays_on_disk_is_redacted(tmp_path):
    output.collect(ended(tmp_path, f"TOKEN={SECRET}\n{PEM}" + "x\n" * 50_000), Redactor())
    assert not any(b"Zq7" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_success_stays_one_when_its_output_cannot_be_kept(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(disk, "replace", full)
    result = output.collect(ended(tmp_path, "x\n" * 50_000 + f"TOKEN={SECRET}"), Redactor())
    assert result.outcome == "ok" and "could not be stored" in result.output and result.output.endswith(MASK)
    assert [path.name for path in tmp_path.iterdir()] == [markers.ENDED]


def test_only_the_last_frame_of_progress_is_shown(tmp_path):
    frames = "".join(f"\r\x1b[K{n} of 20000" for n in range(20_001))
    ended(tmp_path, f"\x1b[33mwarning\x1b[0m\r\n{frames}\r\ndone {KEY[:12]}")
    assert output.so_far(tmp_path, Redactor([KEY])).endswith("20000 of 20000\r\ndone ")
    note, shown = output.collect(tmp_path, Redactor()).output.split("\n", 1)
    assert "stdout.txt" in note and shown == f"warning\r\n20000 of 20000\r\ndone {KEY[:12]}"
