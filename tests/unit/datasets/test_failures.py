import pytest

from dart_exec.config import as_config, dialect_of
from dart_exec.reports.failures import failure_in
from dart_exec.result import Status

WORDING = dialect_of(as_config("python")).wording
TRACEBACK = "Traceback (most recent call last):\n  File 'a', line 1\n    f(timeout=1)\n"


@pytest.mark.parametrize(
    "output",
    [
        "Timeout Error",
        "Runtime errors: Timeout Error",
        "Timed out after 5 seconds.",
        "timeout",
        "1\n2\nExecution timed out after 10 seconds",
        "[ERROR] Code execution timed out after 120.0 seconds.\n1\n2",
        "1\n[TIMEOUT] Execution interrupted.",
        "TimeLimitExceeded",
        "[process_status]\ntimeout\n[stdout]\n1",
        "-" * 75 + " Timeout waiting for reply      Traceback (most recent call last)",
        TRACEBACK + "KeyboardInterrupt",
        TRACEBACK + "TimeoutException: too slow",
        TRACEBACK + "subprocess.TimeoutExpired: Command 'a' timed out after 1 seconds",
    ],
)
def test_other_executors_timeouts_are_timeouts(output):
    assert failure_in(output, None, WORDING) == "TimeoutError"
    assert failure_in(output, Status.OK, WORDING) == ""


@pytest.mark.parametrize(
    ("output", "failure"),
    [
        ("timeout = 5", ""),
        ("Timeout: 30", ""),
        ("timed out: False", ""),
        ("3 of the searches timed out", ""),
        ("1\nTimed out after 5 seconds.\n2", ""),
        (TRACEBACK + "ValueError: it timed out", "ValueError"),
        ("." * 100_000, ""),
    ],
    ids=lambda value: value[:30],
)
def test_an_output_may_speak_of_a_timeout(output, failure):
    assert failure_in(output, None, WORDING) == failure
