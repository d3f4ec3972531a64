"""The form in which values leave a session."""

import datetime as dt
import enum
import itertools
import json
import math
import random
import subprocess
import sys
import time
from collections import Counter, namedtuple
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import sympy
from dateutil import tz
from PIL import Image

from dart_exec.guest.values import MAX_DEPTH, Unavailable, decode, encode, may_be_unavailable

FLOATS = [0.0, -0.0, 0.1, 5e-324, 1e308, math.inf, -math.inf, math.nan]
DTYPES = ["?", "i1", ">u4", "i8", "f2", "f8", "c16", "M8[D]", "m8[ns]"]
PARIS = ZoneInfo("Europe/Paris")
ZONES = [None, dt.UTC, PARIS, dt.timezone(dt.timedelta(hours=-5.5), "Ours")]
MODES = "1 L P LA La PA I;16 I;16B I;16L RGB YCbCr LAB HSV RGBA RGBa RGBX CMYK I F".split()  # noqa: SIM905


def some(rng, make, *args):
    return [make(rng, *args) for _ in range(rng.randrange(4))]


def an_int(rng):
    return rng.choice([-1, 1]) * 2 ** rng.choice([0, 9, 63, 64, 300]) + rng.randint(-1, 1)


def a_text(rng):
    letters = rng.choices('$v"\\[{,0\0é😀\ud83d\ude00', k=rng.randrange(4))
    return "".join(letters) * rng.choice([1, 1, 1, 999])


def an_array(rng):
    dtype, shape = np.dtype(rng.choice(DTYPES)), some(rng, lambda rng: rng.randrange(4))
    numbers = [rng.randrange(100) for _ in range(math.prod(shape))]
    return np.array(numbers, dtype).reshape(shape).T


def a_time(rng):
    zone, unit = rng.choice(ZONES), rng.choice(["s", "ms", "us", "ns"])
    # Paris has this hour twice.
    moment = dt.datetime(2021, 10, 31, 2, 30, 0, rng.choice([0, 7]), zone, fold=rng.randrange(2))
    count = rng.randint(-(10**9), 10**9)
    return rng.choice(
        [
            moment,
            moment.timetz(),
            dt.date.fromordinal(rng.randint(1, 3_652_059)),
            dt.timedelta(count // 2, microseconds=count),
            pd.Timestamp(count, unit=unit, tz=zone),
            pd.Timestamp(moment),
            pd.Timedelta(count, unit).as_unit(unit),
            pd.Period(ordinal=count % 99, freq=rng.choice(["M", "W-TUE", "2h"])),
            pd.Interval(0, rng.random(), "both"),
            pd.NaT,
            pd.NA,
        ]
    )


def a_column(rng, n, depth=0):
    numbers = pd.Series([rng.randrange(3) for _ in range(n)], dtype="i8")
    gaps = numbers.where(numbers > 0)
    times = pd.to_datetime(gaps, unit="D").dt.as_unit(rng.choice(["s", "ns"]))
    texts = [rng.choice([None, "é", "", "x" * 1001]) for _ in range(n)]
    makers = [
        lambda: numbers.astype(rng.choice(["?", "u1", "i8", "f4", "c16"])),
        lambda: gaps.astype(rng.choice(["f8", "Int8", "UInt64", "Float32", "category"])),
        lambda: gaps.astype("Int64") > 1,
        lambda: times.dt.tz_localize(rng.choice(ZONES)),
        lambda: times - pd.Timestamp(0),
        lambda: times.dt.to_period("Q"),
        lambda: times.astype(object),
        lambda: pd.cut(numbers, [0, 1, 5]),
        lambda: pd.Series(texts, dtype=rng.choice([object, "str", "string", "string[python]"])),
        lambda: pd.Series(texts, dtype=object).astype("category"),
        lambda: pd.Series([a_value(rng, depth) for _ in range(n)] + [0], dtype=object)[:n],
    ]
    return rng.choice(makers if depth else makers[:-1])()


def an_index(rng, n):
    frequency = rng.choice(["D", "-90min", "B", "ME", "W-FRI"])
    makers = [
        lambda: pd.RangeIndex(5, 5 - 2 * n, -2),
        lambda: pd.Index(column := a_column(rng, n), dtype=column.dtype),
        lambda: pd.Index([(1, k) for k in range(n)], dtype=object, tupleize_cols=False),
        lambda: pd.date_range("2021-10-29", periods=n, freq=frequency, tz=rng.choice(ZONES)),
        lambda: pd.MultiIndex.from_arrays([a_column(rng, n), range(n)], names=["a", None]),
    ]
    index = rng.choice(makers)()
    return index if index.nlevels > 1 else index.rename(rng.choice([None, "i", ("a", 1)]))


def a_table(rng, depth):
    n = rng.randrange(4)
    columns = some(rng, a_column, n, depth)
    if len(columns) == 1 and rng.random() < 0.5:
        table = columns[0].rename(a_key(rng))
    else:
        table = pd.DataFrame(dict(enumerate(columns)), index=range(n))
        table.columns = an_index(rng, len(columns))
    table.index, table.attrs = an_index(rng, n), rng.choice([{}, {"unit": "kg"}])
    return table


def an_image(rng):
    size = rng.randrange(1, 11), rng.randrange(1, 4)
    image = Image.frombytes(rng.choice(MODES), size, rng.randbytes(120))
    if image.mode in ("P", "PA"):
        image.putpalette(rng.randbytes(12), rng.choice(["RGB", "RGBA"]))
        image.info["transparency"] = 1
    return image


def a_key(rng, depth=2):
    makers = [an_int, a_text, lambda rng: rng.randbytes(rng.randrange(3))]
    if depth and rng.random() < 0.3:
        return rng.choice([tuple, frozenset])(some(rng, a_key, depth - 1))
    return rng.choice(makers)(rng)


def a_value(rng, depth=3):
    leaves = [
        lambda: rng.choice([None, True, False, rng.random(), *FLOATS]),
        lambda: complex(*rng.choices(FLOATS, k=2)),
        lambda: Fraction(an_int(rng), an_int(rng) or 1),
        lambda: Decimal(rng.choice(["-0", "1.10", "NaN", "-Inf", f"{an_int(rng)}e-999"])),
        lambda: [rng.choice([an_int(rng), 1, True, 0.5]) for _ in range(2)] * 9,
        lambda: a_key(rng),
        lambda: set(some(rng, a_key)),
        lambda: an_array(rng),
        lambda: an_array(rng)[()],
        lambda: a_time(rng),
        lambda: an_image(rng),
    ]
    containers = [
        lambda: rng.choice([list, tuple])(some(rng, a_value, depth - 1)),
        lambda: {key: a_value(rng, depth - 1) for key in some(rng, rng.choice([a_key, a_text]))},
    ]
    if depth and rng.random() < 0.15:
        return a_table(rng, depth - 1)
    return rng.choice(containers if depth and rng.random() < 0.6 else leaves)()


def exactly(value):
    """Tells 1 from True and 0.0 from -0.0, and lets NaN equal itself."""
    if isinstance(value, pd.DataFrame):
        columns = [exactly(column) for _, column in value.items()]
        return columns, exactly(value.index), exactly(value.columns), exactly(value.attrs)
    if isinstance(value, pd.Series):
        return exactly([value.array, value.index, value.name, value.attrs])
    if isinstance(value, pd.MultiIndex):
        return exactly([list(value.levels), list(value.codes), list(value.names)])
    if isinstance(value, pd.Index):
        return type(value), exactly([value.array, value.name]), getattr(value, "freq", None)
    if isinstance(value, pd.Categorical):
        return exactly([value.codes, value.categories, value.ordered])
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return type(value), repr(value.dtype), exactly(list(value))
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return type(value), exactly(
            [value.asm8, getattr(value, "tzinfo", None), getattr(value, "fold", 0)]
        )
    if isinstance(value, Image.Image):
        return value.mode, value.size, value.tobytes(), value.getpalette(None), value.info
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.shape, exactly(list(value.flat))
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        return type(value), [exactly(item) for item in items]
    return type(value), value if isinstance(value, set | frozenset) else repr(value)


def test_a_value_comes_back_exactly():
    for seed in range(500):
        value = a_value(random.Random(seed))
        assert exactly(decode(encode(value))) == exactly(value), seed


def test_damaged_data_gives_a_value_or_a_value_error():
    for seed in range(500):
        rng = random.Random(seed)
        data = encode(a_value(rng))
        place, junk = rng.randrange(len(data)), rng.choice([b"[", b"-", b"9", rng.randbytes(2)])
        try:
            again = decode(data[:place] + junk + data[place + len(junk) :])
        except ValueError:
            continue
        assert exactly(decode(encode(again))) == exactly(again), seed


def test_brackets_in_a_string_do_not_count_wherever_the_text_is_cut():
    value = ["[" * 997 + '\\"'] * 2500
    assert decode(encode(value)) == value


def test_keys_that_collide_pass_until_they_take_too_long(monkeypatch):
    value = {n * (2**61 - 1) for n in range(300)}
    data = encode(value)
    assert decode(data) == value
    ticks = itertools.count(step=0.01)
    for clock in ("monotonic", "thread_time"):
        monkeypatch.setattr(time, clock, ticks.__next__)
    for slow in (data, encode([{n} for n in range(300)])):  # All the tables share one budget.
        with pytest.raises(ValueError, match="collide"):
            decode(slow)


def test_a_huge_integer_is_not_compared_with_a_decimal():
    with pytest.raises(ValueError, match="too many digits"):
        decode(encode({Decimal(0), 1 << 10**6}))


def test_a_subclass_crosses_as_its_built_in_class():
    value = [Counter("aa"), namedtuple("Point", "x")(1), np.str_("a"), bytearray(1)]
    assert exactly(decode(encode(value))) == exactly([{"a": 2}, (1,), "a", b"\0"])


def test_sympys_exact_numbers_and_truth_values_cross_as_pythons():
    value = {sympy.Integer(10**30): [sympy.Rational(-1, 3), sympy.true, sympy.Integer(1) > 2]}
    assert exactly(decode(encode(value))) == exactly({10**30: [Fraction(-1, 3), True, False]})


def test_nan_keys_stay_apart():
    counts, members = decode(
        encode([Counter(map(float, ["nan"] * 3)), {(float("nan"),), (np.nan,)}])
    )
    assert (list(counts.values()), len(members)) == ([1, 1, 1], 2)


@pytest.mark.parametrize(
    "zone", [tz.tzutc(), tz.tzoffset("Ours", 90 * 60), tz.gettz("Europe/Paris")]
)
def test_another_librarys_zone_crosses_as_a_standard_one(zone):
    for month in (1, 7):
        moment = dt.datetime(2020, month, 1, tzinfo=zone)
        assert decode(encode(moment)).strftime("%c %z %Z") == moment.strftime("%c %z %Z")


class Money(float):
    def __init__(self, amount):
        self.currency = "EUR"


class Metres(float):
    __slots__ = ("error",)


class Agreeable(int):
    __hash__ = None

    def __eq__(self, other):
        return True


class Summer(dt.tzinfo):
    def utcoffset(self, moment):
        return moment and dt.timedelta(hours=moment.month > 3)


REFUSED = [
    len,
    np.array(["a"]),
    np.ma.array([1]),
    {1: range(2)},
    [Money(1)],
    Metres(1),
    Agreeable(1),
    enum.Enum("Colour", "RED").RED,
    sympy.sqrt(2),
    sympy.Float("0.1", 50),
    {sympy.true: 0, 1: 0},
    {(sympy.Rational(1, 2),), (0.5,)},
    dt.datetime(2020, 1, 1, tzinfo=Summer()),
    pd.DataFrame({"a": [len]}),
    pd.Series([0, 1], dtype="Sparse[int]"),
    type("Span", (pd.Timedelta,), {})(1),
    type("Map", (pd.DataFrame,), {})(),
]


@pytest.mark.parametrize("value", REFUSED, ids=range(len(REFUSED)))
def test_what_cannot_cross_exactly_is_refused(value):
    with pytest.raises(TypeError):
        encode(value)


def test_a_reader_that_lacks_a_library_or_a_zone_says_so(monkeypatch):
    summer = encode(dt.datetime(2020, 7, 1, tzinfo=PARIS))
    lacking = [
        encode([pd.NaT]),
        encode(Image.new("L", (1, 1))),
        summer.replace(b"Paris", b"Pariz"),
        summer.replace(b"7200", b"3600"),
    ]
    for name in ("pandas", "PIL"):
        monkeypatch.setitem(sys.modules, name, None)
    for data in lacking:
        assert may_be_unavailable(data)
        with pytest.raises(Unavailable):
            decode(data)
    assert not may_be_unavailable(encode(['{"$":"pandas.frame"', dt.date.max]))


def test_the_codec_imports_no_library_by_itself():
    code = (
        "import datetime, sys; from dart_exec.guest.values import *\n"
        "decode(encode([{1}, datetime.date.max]))\n"
        "print({'numpy', 'pandas', 'sympy', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_deepest_value_passes_and_no_deeper_one():
    value = Fraction(10**30, 7)
    for _ in range(MAX_DEPTH):
        value = {0: value}
    assert decode(encode(value)) == value
    with pytest.raises(ValueError, match="nested"):
        encode([value])


def part(tag, *content):
    return {"$": tag, "v": list(content)}


def tagged(tag, content):
    return json.dumps({"$": tag, "v": content})


NO_LABELS, EIGHT_ZEROS = part("pandas.range", 0, 0, 1, None), part("array", "|i1", [8], 8)


@pytest.mark.parametrize(
    "text",
    [
        "[" * 10**6 + "]" * 10**6,
        '["]' + '",["]' * 10**5,
        "9" * 10**6,
        tagged("array", ["|O8", [1], 8]),
        tagged("array", ["<f8", [10**9, 0], 0]),
        tagged("bytes", 99),
        tagged("fraction", [1, 0]),
        tagged("set", [[]]),
        tagged("os.system", "true"),
        tagged("array", ["<M8[0s]", [1], 8]),
        tagged("set", [1, 1.0]),
        tagged("zone", ["../../etc/passwd"]),
        tagged("image", ["RGB", 50_000, 50_000, {"$": "bytes", "v": 8}, None, None]),
        tagged("image", ["L", 0, 10**9, {"$": "bytes", "v": 0}, None, None]),
        tagged("pandas.range", [0, 10**12, 1, None]),
        tagged("pandas.series", [0, part("pandas.range", 0, 10**8, 1, None), None, {}]),
        tagged("pandas.categorical", [EIGHT_ZEROS, NO_LABELS, False]),
        tagged("pandas.levels", [[NO_LABELS], [EIGHT_ZEROS], [None]]),
    ],
    ids=range(18),
)
def test_forged_data_is_refused_even_where_python_has_no_limits(text):
    limits = sys.getrecursionlimit(), sys.get_int_max_str_digits()
    sys.setrecursionlimit(10**7)
    sys.set_int_max_str_digits(0)
    try:
        with pytest.raises(ValueError):
            decode(len(text).to_bytes(4) + text.encode() + bytes(8))
    finally:
        sys.setrecursionlimit(limits[0])
        sys.set_int_max_str_digits(limits[1])
