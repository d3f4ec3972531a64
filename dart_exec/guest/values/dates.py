"""Dates, times, durations and time zones. A zone crosses as its offset, or by its name."""

from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import cache
from typing import Any

from .limits import Parts, Unavailable, malformed

TAGS = ("date", "time", "datetime", "duration", "offset", "zone")


def take_apart(value: object) -> Parts | None:
    match value:
        case datetime():
            clock = datetime.combine(value.date(), value.time()).isoformat()
            return "datetime", [clock, value.fold, value.tzinfo, value.utcoffset()]
        case date():
            return "date", [date.isoformat(value)]
        case time():
            clock = time(value.hour, value.minute, value.second, value.microsecond).isoformat()
            return "time", [clock, value.fold, value.tzinfo]
        case timedelta():
            return "duration", [value.days, value.seconds, value.microseconds]
        case tzinfo():
            return _zone_apart(value)
    return None


def rebuild(tag: str, parts: list[Any]) -> object:
    match tag, *parts:
        case "datetime", str(clock), int(fold), tzinfo() | None as zone, offset:
            moment = datetime.fromisoformat(clock).replace(fold=fold, tzinfo=zone)
            if moment.utcoffset() != offset:
                raise Unavailable(f"the caller has other rules for the time zone {zone}")
            return moment
        case "date", str(day):
            return date.fromisoformat(day)
        case "time", str(clock), int(fold), tzinfo() | None as zone:
            return time.fromisoformat(clock).replace(fold=fold, tzinfo=zone)
        case "duration", int(days), int(seconds), int(microseconds):
            return timedelta(days, seconds, microseconds)
        case "offset", timedelta() as offset, str() | None as name:
            return timezone(offset) if name is None else timezone(offset, name)
        case "zone", str(key):
            return _zone(key)
    raise malformed(tag)


def _zone_apart(zone: tzinfo) -> Parts:
    """The zones of pytz and dateutil cross as the standard library's."""
    if key := getattr(zone, "key", None):
        return "zone", [key]
    if (offset := zone.utcoffset(None)) is not None:  # Only a fixed zone has one without a date.
        name = zone.tzname(None)
        return "offset", [offset, None if name == timezone(offset).tzname(None) else name]
    dateutils_key = getattr(zone, "_filename", "").partition("/zoneinfo/")[2]
    if key := getattr(zone, "zone", dateutils_key):
        return "zone", [key]
    raise TypeError(f"its time zone, a {type(zone).__name__}, has no name and no fixed offset")


def _zone(key: str) -> tzinfo:
    import zoneinfo

    # `ZoneInfo` makes a file's path and a module's name of any key that it is given.
    if key not in _known_zones():
        raise Unavailable(f"the caller does not know the time zone {key!r:.80}")
    return zoneinfo.ZoneInfo(key)


@cache
def _known_zones() -> set[str]:
    import zoneinfo

    return zoneinfo.available_timezones()
