"""Prints how many test cases passed and failed in a folder of JUnit reports."""
import sys
from pathlib import Path
from xml.etree import ElementTree

passed = failed = 0
for report in Path(sys.argv[1]).iterdir():
    if report.stat().st_size == 0:
        continue
    for case in ElementTree.parse(report).iter("testcase"):
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            failed += 1
        elif "skipped" not in outcomes:
            passed += 1
print(passed, failed)
