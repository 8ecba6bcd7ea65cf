"""Replays as a JUnit report, which CI systems show. No I/O."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from attrs import frozen

from agentctl.evals.report import DIVERGED
from agentctl.views.text.escape import printable


@frozen
class Case:
    recording: str
    exit_code: int
    text: str
    seconds: float


def junit(cases: Sequence[Case]) -> bytes:
    failures = sum(each.exit_code == DIVERGED for each in cases)
    errors = sum(bool(each.exit_code) for each in cases) - failures
    counts = {"tests": str(len(cases)), "failures": str(failures), "errors": str(errors)}
    root = ElementTree.Element("testsuites", counts)
    seconds = f"{sum(each.seconds for each in cases):.3f}"
    suite = ElementTree.SubElement(root, "testsuite", counts, name="agentctl replay", time=seconds)
    for case in cases:
        about = {"classname": "agentctl.replay", "name": _xml_text(case.recording), "time": f"{case.seconds:.3f}"}
        tag = {0: "system-out", DIVERGED: "failure"}.get(case.exit_code, "error")
        detail = ElementTree.SubElement(ElementTree.SubElement(suite, "testcase", about), tag)
        detail.text = _xml_text(case.text)
        if case.exit_code:
            detail.set("message", detail.text.partition("\n")[0])
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _xml_text(text: str) -> str:
    """XML has no way to write some characters, even as a number."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", lambda found: ascii(found[0])[1:-1], printable(text))
