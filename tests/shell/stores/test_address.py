import pytest
from attrs import astuple

from agentctl_shell.errors import UsageError
from agentctl_shell.stores.redis.address import parse


def test_settings_come_from_the_query(tmp_path):
    url = f"rediss://me:p%40ss@localhost/2?lease=1m&expire=30d&prefix=ci&blobs=s3://b/x/&ssl_ca_certs={tmp_path}/c"
    with pytest.raises(UsageError, match=r"`ssl_ca_certs`.* names no file"):
        parse(url, {})
    (tmp_path / "c").touch()
    address = parse(url, {})
    assert astuple(address) == (
        *("rediss://me:p%40ss@localhost/2", "rediss://localhost:6379/2", {"ssl_ca_certs": f"{tmp_path}/c"}),
        *("ci", 60, 30 * 86_400, "s3://b/x", False),
    )


def test_a_plus_and_an_ipv6_address_stay_as_they_are():
    address = parse("redis://[::1]:7000?blobs=/srv/c++", {})
    assert (address.shown, address.blobs) == ("redis://[::1]:7000/0", "/srv/c++")


def test_a_variable_can_place_the_blobs():
    assert parse("redis://localhost", {"AGENTCTL_BLOBS": "file:///srv/blobs"}).blobs == "/srv/blobs"


@pytest.mark.parametrize(
    "rest",
    [
        *(":hunter/2@localhost", ":hunter?2@localhost", ":hunter#2@localhost", "me:12/hunter@localhost", "[hunter"),
        *("localhost?password=hunter", "localhost?lease=hunter", "localhost?lease=0", "localhost?expire=-1"),
        *("", "localhost:99999", "localhost/zero", "localhost?prefix=a:b", "localhost?blobs=relative"),
        *("localhost:0", "localhost/٣", "localhost?prefix=..", "localhost?blobs=//", "localhost?expire=0"),
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(rest):
    with pytest.raises(UsageError) as refused:
        parse(f"redis://{rest}", {})
    assert "hunter" not in str(refused.value)
