"""What a command asks of a model, case by case, and that as JUnit XML."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from .._base.escapes import printable


class Case(NamedTuple):
    """It passes if it has no `fault`. A tolerated fault is within what the gate allows."""

    name: str
    fault: str = ""
    is_tolerated: bool = False


@dataclasses.dataclass(frozen=True)
class Gate:
    """`missed` says why the exit status is 1, and is empty otherwise."""

    cases: Sequence[Case] = ()
    missed: str = ""


def share_gate(names: Iterable[str], faults: Iterable[str], fail_under: float | None) -> Gate:
    """The gate of `--fail-under`, from each input's fault, which is empty if it passes.

    Of no inputs, a share of 0 passes.
    """
    cases = [Case(str(name), str(fault)) for name, fault in zip(names, faults, strict=True)]
    if fail_under is None:
        return Gate(cases)
    name, passed = f"--fail-under {fail_under:g}", sum(not case.fault for case in cases)
    if passed / max(len(cases), 1) >= fail_under:
        return Gate([Case(name), *(case._replace(is_tolerated=True) for case in cases)])
    cause = f"{passed:,} of {len(cases):,} pass" if cases else "there was nothing to test"
    missed = f"the share asked for by --fail-under was not reached: {cause}"
    return Gate([Case(name, missed), *cases], missed)


def junit_xml(gate: Gate, command: str, output: Sequence[str], seconds: float) -> bytes:
    """One suite, with the lines of `output`. A tolerated fault is a skipped test."""
    faults = [case.is_tolerated for case in gate.cases if case.fault]
    counts = {
        "tests": str(len(gate.cases)),
        "failures": str(faults.count(False)),
        "errors": "0",
        "time": f"{seconds:.3f}",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(
        root, "testsuite", counts, name=f"brink {command}", skipped=str(faults.count(True))
    )
    names = _distinct([printable(case.name) for case in gate.cases])
    for name, case in zip(names, gate.cases, strict=True):
        test = ElementTree.SubElement(suite, "testcase", classname=f"brink.{command}", name=name)
        if fault := printable(case.fault):
            kind = "skipped" if case.is_tolerated else "failure"
            ElementTree.SubElement(test, kind, message=fault).text = fault
    ElementTree.SubElement(suite, "system-out").text = printable("\n".join(output))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _distinct(names: Sequence[str]) -> Iterator[str]:
    """Such as "ann" and "ann (2)", since GitLab keeps only the first test case of a name."""
    given, repeats = set(names), Counter[str]()
    for name in names:
        repeats[name] += 1
        while repeats[name] > 1 and f"{name} ({repeats[name]})" in given:
            repeats[name] += 1
        yield name if repeats[name] == 1 else f"{name} ({repeats[name]})"
