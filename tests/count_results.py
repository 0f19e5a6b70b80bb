"""Prints one line of totals over the C++ and the end-to-end tests.

Usage: count_results.py REPORT...

A report is Bazel's build events (.json) or pytest's JUnit file (.xml).
A test program that did not build, crashed or left no report counts as one failure.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def count_cases(report: Path | None) -> Counter[str]:
    if report is None or not report.exists():
        return Counter(failed=1)
    counts: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            counts["failed"] += 1
        else:
            counts["skipped" if "skipped" in outcomes else "passed"] += 1
    return counts


def count_program(result: dict) -> Counter[str]:
    outputs = {output["name"]: output["uri"] for output in result.get("testActionOutput", [])}
    uri = outputs.get("test.xml")
    try:
        counts = count_cases(Path(unquote(urlparse(uri).path)) if uri else None)
    except ElementTree.ParseError:
        counts = Counter(failed=1)
    if result["status"] != "PASSED" and not counts["failed"]:
        counts["failed"] = 1
    return counts


def count_bazel(events_file: Path) -> Counter[str]:
    if not events_file.exists():
        return Counter(failed=1)
    counts: Counter[str] = Counter()
    for line in events_file.read_text().splitlines():
        event = json.loads(line)
        if "testResult" in event:
            counts += count_program(event["testResult"])
        elif "completed" in event and not event["completed"].get("success"):
            counts["failed"] += 1
    return counts


def main() -> int:
    counts: Counter[str] = Counter()
    for report in map(Path, sys.argv[1:]):
        counts += count_bazel(report) if report.suffix == ".json" else count_cases(report)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] or not counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
