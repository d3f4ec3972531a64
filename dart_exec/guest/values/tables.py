"""pandas' tables, indexes, arrays and scalars. A column crosses as a raw buffer or as a list.

pandas' checks that labels are unique fill a hash table, in one call that forged keys can make last
for hours. So `rebuild` skips them, and checks only what keeps every later lookup within its array.
"""

import re
import sys
from contextlib import suppress
from datetime import tzinfo
from typing import Any

from .limits import MAX_BYTES, Budget, Parts, malformed

PREFIX = "pandas."
_MAX_PARTS = 100_000
_PARTS = "columns and indexes"
_MAX_CALENDAR_ROWS = 100_000
"""pandas checks a frequency such as "business days" row by row, so a longer index leaves it out."""
_ROWS_PER_PART = 10
_MAX_STEP_LENGTHS = 1000
_FREQUENCY = re.compile(r"-?\d{0,18}(?![Cc]|[Bb][Hh])[A-Za-z]{1,4}(-[A-Z0-9]{1,4}){0,3}")
"""Not custom business days, nor business hours: one step of those can take any time."""
_UNITS = ("s", "ms", "us", "ns")
_MASKED = {"i": "IntegerArray", "u": "IntegerArray", "f": "FloatingArray", "b": "BooleanArray"}


def take_apart(value: Any) -> Parts | None:
    pandas = sys.modules.get("pandas")
    if not pandas:
        return None
    if type(value).__module__.partition(".")[0] != "pandas":
        if isinstance(value, pandas.Timestamp | pandas.Timedelta):  # As a date it loses precision.
            raise TypeError(f"{type(value).__name__} is not plain data")
        return None
    parts = _scalar_apart(pandas, value) or _table_apart(pandas, value)
    if not parts and isinstance(value, pandas.api.extensions.ExtensionArray):
        parts = _array_apart(pandas, value)
    return parts and (PREFIX + parts[0], parts[1])


def _scalar_apart(pandas: Any, value: Any) -> Parts | None:
    match value:
        case _ if value is pandas.NaT or value is pandas.NA:
            return "missing", [value is pandas.NaT]
        case pandas.Timestamp():
            return "timestamp", [int(value.asm8.view("i8")), value.unit, value.tzinfo, value.fold]
        case pandas.Timedelta():
            return "timedelta", [int(value.asm8.view("i8")), value.unit]
        case pandas.Period():
            return "period", [value.ordinal, value.freqstr]
        case pandas.Interval():
            return "interval", [value.left, value.right, value.closed]
    return None


def _table_apart(pandas: Any, value: Any) -> Parts | None:
    match value:
        case pandas.DataFrame():
            columns = [_values(column) for _, column in value.items()]
            return "frame", [columns, value.index, value.columns, value.attrs]
        case pandas.Series():
            return "series", [_values(value), value.index, value.name, value.attrs]
        case pandas.RangeIndex():
            return "range", [value.start, value.stop, value.step, value.name]
        case pandas.MultiIndex():
            return "levels", [list(value.levels), list(value.codes), list(value.names)]
        case pandas.Index():
            return "index", [_values(value), value.name, _frequency(pandas, value)]
    return None


def _array_apart(pandas: Any, array: Any) -> Parts:
    dtype, arrays = array.dtype, pandas.arrays
    match array:
        case pandas.Categorical():
            return "categorical", [array.codes, array.categories, bool(array.ordered)]
        case arrays.IntegerArray() | arrays.FloatingArray() | arrays.BooleanArray():
            return "masked", [array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna()]
        case arrays.DatetimeArray() | arrays.TimedeltaArray():
            zone = getattr(array, "tz", None)
            return "times", [(array.tz_convert(None) if zone else array).to_numpy(), zone]
        case arrays.PeriodArray():
            return "periods", [array.asi8, array.freqstr]
        case arrays.IntervalArray():
            return "intervals", [array.left, array.right, array.closed]
        case _ if isinstance(dtype, pandas.StringDtype):
            texts = array.to_numpy(object, na_value=None).tolist()
            return "strings", [texts, dtype.storage == "python", dtype.na_value is pandas.NA]
    raise TypeError(f"a column of {dtype} is not plain data; convert it with astype")


def _values(column: Any) -> Any:
    is_numpy = isinstance(column.dtype, sys.modules["numpy"].dtype)
    return column.to_numpy() if is_numpy else column.array


def _frequency(pandas: Any, index: Any) -> str | None:
    """The labels are whole without it, so one that has no exact name is left out."""
    if isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex) and index.freq:
        is_cheap = len(index) <= _MAX_CALENDAR_ROWS or _is_even(pandas, index.freq)
        with suppress(ValueError):
            is_named = pandas.tseries.frequencies.to_offset(name := index.freqstr) == index.freq
            return name if is_cheap and is_named and _FREQUENCY.fullmatch(name) else None
    return None


def _is_even(pandas: Any, frequency: Any) -> bool:
    return isinstance(frequency, pandas.offsets.Tick | pandas.offsets.Day)


def rebuild(tag: str, parts: list[Any], budget: Budget) -> object:
    import numpy
    import pandas

    match tag.removeprefix(PREFIX), *parts:
        case "missing", bool(is_time):
            return pandas.NaT if is_time else pandas.NA
        case "timestamp", int(count), str(unit), tzinfo() | None as zone, int(fold) if (
            unit in _UNITS
        ):
            moment = pandas.Timestamp(numpy.int64(count).view(f"M8[{unit}]"))
            if zone:
                return moment.tz_localize("UTC").tz_convert(zone)
            return moment.replace(fold=fold) if fold else moment
        case "timedelta", int(count), str(unit) if unit in _UNITS:
            return pandas.Timedelta(numpy.int64(count).view(f"m8[{unit}]"))
        case "period", int(ordinal), str(frequency) if _FREQUENCY.fullmatch(frequency):
            return pandas.Period(ordinal=ordinal, freq=frequency)
        case "interval", left, right, str(closed):
            return pandas.Interval(left, right, closed)
    budget.spend(_PARTS, 1, _MAX_PARTS)
    table = _table(pandas, tag, parts, budget)
    return _array(pandas, numpy, tag, parts) if table is None else table


def _table(pandas: Any, tag: str, parts: list[Any], budget: Budget) -> object:
    """Each dtype is stated, or pandas would infer another from the objects in a column."""
    match tag.removeprefix(PREFIX), *parts:
        case "frame", list(columns), pandas.Index() as index, pandas.Index() as labels, dict(attrs):
            budget.spend(_PARTS, len(columns), _MAX_PARTS)
            rows = pandas.RangeIndex(len(index))  # pandas would align the columns by their labels.
            numbered = {n: _series(pandas, each, rows) for n, each in enumerate(columns)}
            frame = pandas.DataFrame(numbered, index=rows)
            frame.index, frame.columns, frame.attrs = index, labels, attrs
            return frame
        case "series", values, pandas.Index() as index, name, dict(attrs):
            series = _series(pandas, values, index)
            series.name, series.attrs = name, attrs
            return series
        case "range", int(start), int(stop), int(step), name:
            if max(map(abs, (start, stop, step))) > 2**63:
                raise malformed(tag)
            if len(range(start, stop, step)) > MAX_BYTES:
                raise ValueError(f"it has an index of more than {MAX_BYTES:,} rows")
            return pandas.RangeIndex(start, stop, step, name=name)
        case "levels", list(levels), list(codes), list(names):
            budget.spend(_PARTS, len(levels), _MAX_PARTS)
            for level, numbers in zip(levels, codes, strict=True):
                if not _are_codes(pandas, numbers, level) or len(numbers) != len(codes[0]):
                    raise malformed(tag)
            return pandas.MultiIndex(levels, codes, names=names, verify_integrity=False)
        case "index", values, name, frequency:
            index = pandas.Index(values, _dtype(pandas, values), name=name, tupleize_cols=False)
            return index if frequency is None else _with_frequency(pandas, index, frequency, budget)
    return None


def _array(pandas: Any, numpy: Any, tag: str, parts: list[Any]) -> object:
    match tag.removeprefix(PREFIX), *parts:
        case "categorical", codes, labels, bool(is_ordered) if _are_codes(pandas, codes, labels):
            dtype = pandas.CategoricalDtype._from_fastpath(labels, is_ordered)  # noqa: SLF001
            return pandas.Categorical.from_codes(codes, dtype=dtype)
        case "masked", numpy.ndarray(ndim=1) as numbers, numpy.ndarray(ndim=1) as mask:
            return getattr(pandas.arrays, _MASKED[numbers.dtype.kind])(numbers, mask)
        case "times", numpy.ndarray(ndim=1) as times, tzinfo() | None as zone:
            if times.dtype.kind in "Mm":
                array = pandas.array(times)
                return array.tz_localize("UTC").tz_convert(zone) if zone else array
        case "periods", numpy.ndarray(ndim=1) as ordinals, str(frequency):
            if ordinals.dtype == "i8" and _FREQUENCY.fullmatch(frequency):
                return pandas.arrays.PeriodArray(ordinals, dtype=pandas.PeriodDtype(frequency))
        case "intervals", left, right, str(closed):
            if _are_ends(pandas, left) and _are_ends(pandas, right):
                return pandas.arrays.IntervalArray.from_arrays(left, right, closed)
        case "strings", list(texts), bool(is_python), bool(has_na):
            if set(map(type, texts)) <= {str, type(None)}:
                missing = {} if has_na else {"na_value": numpy.nan}  # pandas 2.2 has only NA.
                storage = "python" if is_python else None
                return pandas.array(texts, pandas.StringDtype(storage, **missing))
    raise malformed(tag)


def _series(pandas: Any, values: Any, index: Any) -> Any:
    return pandas.Series(values, index, _dtype(pandas, values, len(index)), copy=False)


def _with_frequency(pandas: Any, index: Any, name: str, budget: Budget) -> Any:
    is_of_times = isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex)
    if not is_of_times or not _FREQUENCY.fullmatch(name):
        raise malformed("frequency")
    # pandas hashes the lengths of the steps, and the labels too unless they are in strict order.
    numpy = sys.modules["numpy"]
    steps = numpy.sort(numpy.diff(index.asi8))
    is_ordered = index.is_monotonic_increasing or index.is_monotonic_decreasing
    if (
        not (is_ordered and steps.all())
        or numpy.count_nonzero(numpy.diff(steps)) > _MAX_STEP_LENGTHS
    ):
        raise malformed("frequency")
    if not _is_even(pandas, frequency := pandas.tseries.frequencies.to_offset(name)):
        budget.spend(_PARTS, len(index) // _ROWS_PER_PART, _MAX_PARTS)
    index.freq = frequency
    return index


def _dtype(pandas: Any, values: Any, length: int | None = None) -> Any:
    """That of a column. Anything shorter is refused, since pandas would repeat it for each row."""
    kinds = sys.modules["numpy"].ndarray, pandas.api.extensions.ExtensionArray
    if not isinstance(values, kinds) or values.ndim != 1 or length not in (None, len(values)):
        raise malformed("column")
    return values.dtype


def _are_ends(pandas: Any, index: Any) -> bool:
    """A range will not do, since listing it could take gigabytes."""
    is_listed = isinstance(index, pandas.Index) and not isinstance(index, pandas.RangeIndex)
    return is_listed and index.dtype.kind in "iufMm"


def _are_codes(pandas: Any, codes: Any, labels: Any) -> bool:
    """Whether each is a position among the labels, or -1 for a missing one."""
    return (
        isinstance(labels, pandas.Index)
        and isinstance(codes, sys.modules["numpy"].ndarray)
        and (codes.ndim, codes.dtype.kind) == (1, "i")
        and codes.min(initial=0) >= -1
        and codes.max(initial=-1) < len(labels)
    )
