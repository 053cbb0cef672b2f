"""A smoke report in the JUnit format that pipelines display."""

import re
from itertools import groupby
from xml.etree import ElementTree

from tritonpack.endpoint.smoke import SmokeReport

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def to_junit(report: SmokeReport) -> bytes:
    root = ElementTree.Element("testsuites", name="tritonpack smoke")
    for (protocol, address), group in groupby(report.checks, lambda check: (check.protocol, check.address)):
        checks = list(group)
        failures = sum(bool(check.failure) for check in checks)
        counts = {"name": f"{protocol} {address}", "tests": str(len(checks)), "failures": str(failures)}
        suite = ElementTree.SubElement(root, "testsuite", counts)
        for check in checks:
            place = f"{protocol}.{check.model or 'server'}"
            case = ElementTree.SubElement(
                suite, "testcase", classname=place, name=check.name, time=str(check.seconds)
            )
            if check.failure:
                ElementTree.SubElement(
                    case, "failure", type=check.failure, message=check.detail
                ).text = check.fix
    ElementTree.indent(root)
    return _NOT_IN_XML.sub("?", ElementTree.tostring(root, encoding="unicode")).encode() + b"\n"
