import io
import sys

import pytest
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from agentctl_shell import images, pdf
from agentctl_shell.errors import UsageError
from agentctl_shell.redaction import Redactor
from agentctl_shell.sessions.request import UserMessage
from support.file_tools import KEY, Files
from support.programs import PNG


def document(*texts, password=None, title=""):
    def table(**entries):
        return DictionaryObject({NameObject(f"/{name}"): value for name, value in entries.items()})

    writer, saved = PdfWriter(), io.BytesIO()
    font = table(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in texts:
        page, stream = writer.add_blank_page(200, 200), DecodedStreamObject()
        stream.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = table(Font=table(F=font))
        page.replace_contents(stream)
    writer.add_metadata({"/Title": title})
    if password:
        writer.encrypt(password)
    writer.write(saved)
    return saved.getvalue()


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def test_read_gives_a_pdfs_text_and_a_scan_itself(files):
    files.put("a", document("Tides", KEY))
    files.put("scan", document(""))
    result = files("read", path="a")
    assert (result.output, result.images) == ("[Page 1]\nTides\n[Page 2]\n[redacted]\n", ())
    assert files("read", path="a", offset=3).output == "[Page 2]\n[redacted]\n"
    assert [each.media_type for each in files("read", path="scan").images] == ["application/pdf"]


@pytest.mark.parametrize(
    ("data", "word"),
    [
        (document("a", password="b"), "encrypted"),
        (document("a")[:-200], "damaged"),
        (b"%PDF-1.7\nnothing\n%%EOF", "damaged"),
        (document("a", "b", "c"), "3 pages"),
        (document("a") + bytes(5000), "larger than"),
        (PNG[:-1], "damaged"),
        (b"a\0b", "binary|not an image"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_with_its_cause(files, monkeypatch, data, word):
    monkeypatch.setattr(pdf, "MAX_PAGES", 2)
    monkeypatch.setattr(pdf, "MAX_BYTES", 5000)
    with pytest.raises(UsageError, match=word):
        images.load_file(files.put("a", data))
    result = files("read", path="a")
    assert result.is_error and word.split("|")[0] in result.output


PLAIN_KEY = "madeup0123456789abcdef"


def prompt_with(path):
    return UserMessage("Read.").with_files([path]).prompt(Redactor([PLAIN_KEY]))


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (document(f"Use {PLAIN_KEY[:9]}) Tj 0 -14 Td ({PLAIN_KEY[9:]} now"), "Use [redacted] now"),
        (document("Tides", title=PLAIN_KEY), "Tides"),
    ],
    ids=["across two lines", "on no page"],
)
def test_a_pdf_with_a_key_anywhere_goes_as_text(files, data, text):
    prompt = prompt_with(files.put("a.pdf", data))
    assert not prompt.images and f"[Page 1]\n{text}\n" in prompt.text


def test_a_pdf_with_a_key_and_no_text_to_send_is_refused(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdf", None)
    assert prompt_with(files.put("a.pdf", document("Tides"))).images
    with pytest.raises(UsageError, match=r"holds a key.*\.\[pdf\]"):
        prompt_with(files.put("a.pdf", document(PLAIN_KEY)))


def test_what_a_user_can_attach(files, monkeypatch):
    assert images.load_file(files.put("a", "één".encode("utf-16"))) == "één"
    assert images.load_file(files.put("b", PNG)).media_type == "image/png"
    attached = images.load_file(path := files.put("c.pdf", document("Tides")))
    assert (attached.name, attached.text, attached.pages) == ("c.pdf", "[Page 1]\nTides\n", 1)
    monkeypatch.setitem(sys.modules, "pypdf", None)
    assert images.load_file(path).data == attached.data and ".[pdf]" in files("read", path="c.pdf").output


@pytest.mark.parametrize(
    "data",
    [
        PNG,
        b"\xff\xd8\xff\xe1\x00\x06\xff\xd8\xff\xd9\xff\xda\x00\x02pixels\xff\xd9",
        b"GIF89a\x01\x00\x01\x00\x00\x00\x00pixels\x00;",
        b"RIFF\x0e\0\0\0WEBPVP8 pixels",
    ],
)
def test_an_image_that_is_cut_short_is_not_whole(data):
    kind = images.media_type(data)
    assert [images.is_whole(images.as_image(kind, each)) for each in (data, data[:-3])] == [True, False]
