"""Has cells send damaged values, calls and reports to their caller. Exits with 1 on any failure.

The caller runs under a cap on its memory. For each case it must get a result within a bound on
time, and the session must still have its variables.
"""

import argparse
import datetime as dt
import faulthandler
import json
import random
import resource
import sys
import time
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from PIL import Image

from dart_exec import CodeExecCfg, Executor, Session
from dart_exec.guest import values, wire

# With `swap` a cell sends its own bytes in place of its next value, and with `forge` in place of
# its next message. A cell that reports its end and then runs on only hangs its own kernel.
PREAMBLE = """
import os
kept = 1
host = next(c.cell_contents for c in take.__closure__ if hasattr(c.cell_contents, "channel"))
def replace_once(module_name, name, data):
    module = type(host)._call.__globals__[module_name]
    real = getattr(module, name)
    setattr(module, name, lambda *_, **__: setattr(module, name, real) or data)
def swap(data):
    replace_once("values", "encode", data)
def forge(data):
    replace_once("wire", "pack", data)
def framed(text):
    return len(text).to_bytes(4) + text.encode()
def tagged(tag, content):
    return '{"$":"%s","v":%s}' % (tag, content)
def listed(items):
    return "[" + ",".join(items) + "]"
def many(item, count):
    return "[" + (item + ",") * count + item + "]"
def big(number):
    return tagged("int", '"%s"' % hex(number))
def chain(bits):
    '''Distinct small keys, of which many must walk one long run of a dict's slots.'''
    mask, run, slot = 2**bits - 1, {}, 1
    while len(run) < 2**bits * 0.45:
        run[slot], slot = None, (5 * slot + 1) & mask
    early, late = set(list(run)[: len(run) // 2]), []
    for key in range(2**bits, 2**25):
        slot, rest = key & mask, key
        while rest and slot in run:
            rest >>= 5
            slot = (5 * slot + rest + 1) & mask
        if slot in early:
            late.append(key)
    return [*run, *late[: len(run) // 3]]
def with_blobs(text, *arrays):
    return framed(text) + b"".join(array.tobytes() for array in arrays)
def array(of):
    return tagged("array", '["%s",[%d],%d]' % (of.dtype.str, len(of), of.nbytes))
def index(of, frequency="null"):
    return tagged("pandas.index", listed([array(of), "null", frequency]))
def colliding(count):
    '''Distinct integers that have one hash in pandas' tables.'''
    import numpy
    low = numpy.arange(2 * count)
    high = (low ^ low << 11) & 2**32 - 1
    return (high << 33 | low)[high < 2**31]
def labelled(form):
    keys = colliding(300_000 * n)
    parts = {"codes": array(keys[:1]), "labels": index(keys)}
    blobs = (keys[:1], keys) if form.index("codes") < form.index("labels") else (keys, keys[:1])
    return with_blobs(form % parts, *blobs)
def spaced(steps, frequency):
    times = steps.cumsum().astype("M8[s]")
    return with_blobs(index(times, '"%s"' % frequency), times)
P = 2**61 - 1
"""
DAYS = pd.date_range("2021-10-30", periods=3, tz="Europe/Paris", name="day")
COLUMNS = {
    "float": [0.5, None, 2],
    "nullable": pd.array([1, None, 3]),
    "text": ["a", None, "é"],
    "bin": pd.cut([1, 2, 3], 2),
    "time": DAYS,
    "month": pd.period_range("2020-01", periods=3, freq="M"),
    "object": [Decimal(1), (1,), dt.date.max],
}
SAMPLES = [
    {"a": [1, 2.5, None, True, 'é\\"'], (1, b"b"): {frozenset({2}), 3j}, "$": 10**40},
    [Fraction(1, 3), Decimal("1.10"), "x" * 1001, np.eye(2), np.int8(3)],
    [dt.datetime(2021, 10, 31, 2, fold=1, tzinfo=ZoneInfo("Europe/Paris")), dt.time(tzinfo=dt.UTC)],
    [DAYS[0], DAYS[1] - DAYS[0], pd.NaT, pd.NA, pd.Period("2020Q1"), np.datetime64(1, "D")],
    *(pd.Series(column, DAYS) for column in COLUMNS.values()),
    pd.DataFrame(COLUMNS).set_index(["text", "bin"]),
    [Image.new("RGB", (3, 2)).quantize(2), Image.new("1", (9, 1))],
]
ODD = [
    None,
    True,
    -1,
    2**63,
    0.5,
    float("nan"),
    "",
    "\ud800",
    "|O8",
    "sNaN",
    [],
    [[]],
    {},
    [0] * 40,
]
TAGS = ["str", "bytes", "int", "decimal", "complex", "fraction", "set", "dict", "array", "scalar"]
TAGS += [*values.dates.TAGS, "objects", "image", "pandas.index", "pandas.masked", "pandas.times"]
CALL = {"kind": "call", "name": "take", "spawned": False}
END = {"kind": "ended", "status": "ok", "spawned": False, "images": [], "replay_seconds": 0}
END |= {"exception": "", "error": "", "traceback": "", "exit_code": 0}
# Each is code for a text that is costly to decode. `n` is the scale: 1, or 100 for `--large`.
COSTLY = {
    "deep": "'[' * n * 10**5",
    "many deep": "many('[' * 300 + ']' * 300, 130 * n)",
    "digits": "'9' * n * 2 * 10**6",
    "numbers": "many('1' * 11, 159_000 * n)",
    "quotes": "'\"\"ab' * 600_000 * n",
    "strings": "many('\"ab\"', 159_000 * n)",
    "dicts": "many('{\"a\":[]}', 19_900 * n)",
    "scalars": "many(tagged('scalar', '[\"<f8\",[0],0]'), 13_000 * n)",
    "fraction": "tagged('fraction', listed([big(int.from_bytes(os.urandom(10**5 * n)))] * 2))",
    "equal hashes": "tagged('set', listed(big(k * P) for k in range(50_000 + 1000 * n)))",
    "groups of equal hashes": "tagged('set', listed(tagged('fraction',"
    " listed([big(g + k * P), '1'])) for g in range(10 * n) for k in range(250)))",
    "long keys of equal hashes": "tagged('set', listed(tagged('tuple',"
    " '[' + '1.5,' * 600 * n + big(k * P) + ']') for k in range(250)))",
    "decimal and integer": "tagged('set', listed([tagged('decimal', '\"0\"'), big(P << 10**7)]))",
    "frames": "many(tagged('pandas.frame',"
    " listed(['[]', *[tagged('pandas.range', '[0,0,1,null]')] * 2, '{}'])), 330 * n)",
    "timestamps": "many(tagged('pandas.timestamp', listed(['0', '\"s\"', tagged('zone',"
    " '[\"Europe/Paris\"]'), '0'])), 9000 * n)",
    "one run of slots": "tagged('dict', listed([str(keys := chain(19))] * 2)) if n > 1 else '0'",
}
# These give the whole of what is sent.
COSTLY_WITH_BLOBS = {
    "colliding categories": "labelled(tagged('pandas.index', listed([tagged('pandas.categorical',"
    " '[%(codes)s,%(labels)s,false]'), 'null', 'null'])))",
    "colliding levels": "labelled(tagged('pandas.levels', '[[%(labels)s],[%(codes)s],[null]]'))",
    "colliding steps": "spaced(colliding(300_000), 's')",
    "business days": "spaced(colliding(9000 * n) * 0 + 86400, '2B')",
}
MEMORY_MB = 4096
SECONDS = 3
LARGE_SECONDS = 60


def mutated(rng: random.Random, tree: object) -> object:
    """The same JSON, with one part replaced."""
    if isinstance(tree, dict | list) and tree and rng.random() < 0.85:
        key = rng.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
        copy = tree.copy()
        copy[key] = mutated(rng, tree[key])
        return copy
    return rng.choice([rng.choice(ODD), rng.choice(TAGS), {"$": rng.choice(TAGS), "v": tree}])


def damaged(rng: random.Random, data: bytes) -> bytes:
    place = rng.randrange(min(len(data), 300))
    return data[:place] + rng.randbytes(rng.randrange(3)) + data[place + rng.choice([0, 1, 999]) :]


def a_value(rng: random.Random) -> bytes:
    data = values.encode([[rng.choice(SAMPLES)], {}])
    if rng.random() < 0.3:
        return damaged(rng, data)
    end = 4 + int.from_bytes(data[:4])
    text = json.dumps(mutated(rng, json.loads(data[4:end]))).encode()
    return len(text).to_bytes(4) + text + data[end:]


def a_message(rng: random.Random, report: dict[str, object]) -> bytes:
    data = a_value(rng)
    body = json.dumps(mutated(rng, report) if rng.random() < 0.8 else report).encode()
    message = wire.HEADER.pack(len(body), len(data)) + body + data
    return damaged(rng, message) if rng.random() < 0.3 else message


def cases(rng: random.Random, count: int) -> Iterator[tuple[str, str]]:
    for _ in range(count):
        yield rng.choice(
            [
                ("value", f"swap({a_value(rng)!r})"),
                ("call", f"swap({a_value(rng)!r}); take()"),
                ("message", f"forge({a_message(rng, CALL)!r}); take()"),
                ("message", f"forge({a_message(rng, rng.choice([CALL, END, END]))!r})"),
            ]
        )


def check(session: Session, kind: str, code: str) -> str:
    """The status that the case got. Raises if the session has not lived through it."""
    result = session.evaluate(code, 0.2 if kind == "message" else 60)
    if (after := session.evaluate("kept")).value != 1:
        raise AssertionError(f"{code:.2000} gave {result!r:.2000}, then {after}")
    return f"{kind}: {result.status}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--large", action="store_true", help="costly values near the size limit")
    args = parser.parse_args()
    bound = LARGE_SECONDS if args.large else SECONDS
    statuses, slowest = Counter[str](), (0.0, "")
    cfg = CodeExecCfg(preload=[], timeout=60, max_memory_mb=3000)
    set_up = {"variables": {"n": 100 if args.large else 1}, "preamble": PREAMBLE}
    with Executor(cfg) as executor:
        session = executor.session(functions={"take": lambda *args, **kwargs: None}, **set_up)
        session.run("pass")  # The supervisor starts now, so that it does not inherit the cap.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_MB * 2**20, resource.RLIM_INFINITY))
        costly = [(name, f"swap(framed({code}))") for name, code in COSTLY.items()]
        costly += [(name, f"swap({code})") for name, code in COSTLY_WITH_BLOBS.items()]
        for kind, code in [*cases(random.Random(args.seed), args.cases), *costly]:
            faulthandler.dump_traceback_later(60 + 2 * bound, exit=True)
            started = time.process_time()
            statuses.update([check(session, kind, code)])
            slowest = max(slowest, (time.process_time() - started, kind))
        faulthandler.cancel_dump_traceback_later()
    # Running out of memory gives a result too, but no value within the limits may come to that.
    errors = [result.error for result in session.results]
    broken = [
        error for error in errors if "no memory" in error or error.startswith("NameError: name")
    ]
    print(*(f"{name}: {count}" for name, count in sorted(statuses.items())), *broken, sep="\n")
    print(f"the caller's most CPU time for a case: {slowest[0]:.1f} s ({slowest[1]})")
    print(
        f"the caller's peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"
    )
    return int(bool(broken) or slowest[0] > bound)


if __name__ == "__main__":
    sys.exit(main())
