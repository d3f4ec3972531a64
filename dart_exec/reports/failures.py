"""Tells from a recorded output whether its cell failed, since most files record no status."""

import re

from ..datasets.jobs.verdicts import RECORDED_TIMEOUT
from ..dialects.wording import Wording
from ..result import Status

_TRACEBACK = re.compile(r"Traceback \(most recent call last\)")
# IPython names the exception at the head of its traceback too.
_HEADING = re.compile(r"-{20}\s+(\w+) *\Z")
_USUAL_NAME = r"(?:[A-Z]\w*)?(?:Error|Exception)|KeyboardInterrupt|SystemExit|StopIteration"
_USUAL = re.compile(rf"^ ?(?:\w+\.)*({_USUAL_NAME})(?::|[ \t\r]*$)", re.MULTILINE)
_ANY = re.compile(r"^ ?(?:\w+\.)*([A-Z]\w*)(?::|[ \t\r]*$)", re.MULTILINE)
_STOPPED = re.compile(r"^The cell (?:crashed its interpreter|was stopped because)", re.MULTILINE)
# An executor's note has few words before it says so, as in "[ERROR] Code execution timed out".
_TIMEOUT_NOTE = re.compile(
    rf"\W*?(?:[a-z]++[^\w=]++){{0,4}}?(?:{RECORDED_TIMEOUT.pattern})(?!\s*[:=]\s*(?:\d|false))",
    re.IGNORECASE,
)
_LONGEST_NOTE = 300
# Some executors put their reason in the place of the exception's name.
_TIMEOUT_HEADING = re.compile(r"-{20}\s+Timeout\b[\w ]*\Z")
_TIMEOUT = "TimeoutError"


def failure_in(output: str, status: Status | None, wording: Wording) -> str:
    """The name of the exception, or else the status, with which a cell failed. "" if it did not."""
    if status is Status.OK:
        return ""
    output = output.strip()
    timeout = (wording.timeout_output or "").partition("{timeout}")[0]
    if status is Status.TIMEOUT or (timeout and output.startswith(timeout)):
        return _TIMEOUT
    if status is Status.CRASHED or _STOPPED.search(output):
        return Status.CRASHED
    output = output.removeprefix(wording.error_prefix)
    exception = _exception_in(output)
    if status is None and _has_timed_out(output, exception):
        return _TIMEOUT
    return exception or status or ""


def _exception_in(output: str) -> str:
    *before, after = _TRACEBACK.split(output)
    if before:
        if _TIMEOUT_HEADING.search(heading := before[-1][-200:]):
            return _TIMEOUT
        raised = _HEADING.search(heading) or _USUAL.search(after) or _ANY.search(after)
        return raised[1] if raised else Status.ERROR
    # Without a traceback, only the last line counts: a cell may print an exception and go on.
    # "Error: 0.01" is more often a measurement than an exception.
    raised = _USUAL.match(output.rpartition("\n")[2])
    return raised[1] if raised and raised[1] != "Error" else ""


def _has_timed_out(output: str, exception: str) -> bool:
    """Whether another executor stopped the cell. It interrupts it, or adds a note at either end."""
    if exception not in ("", Status.ERROR):
        return bool(RECORDED_TIMEOUT.search(exception))
    lines = output.splitlines()
    notes = [line[:_LONGEST_NOTE] for line in lines[:1] + lines[-1:]]
    return "[process_status]\ntimeout" in output or any(map(_TIMEOUT_NOTE.match, notes))
