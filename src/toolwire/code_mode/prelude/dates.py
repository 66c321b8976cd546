"""The sandbox's date functions accept text that CPython's reject, and the reverse."""

import re
from datetime import timedelta

_ISO_DATE = r"(\d{4})(-?)(\d\d)\2(\d\d)"
_ISO_TIME = r"(?!.*[.,]\d{1,5} )(\d\d)(?:(:?)(\d\d)(?:\2(\d\d)(?:[.,](\d+))?)?)?(?: ?(Z|[+-]\d\d(:?\d\d)?))?"
_DIRECTIVES = {"%Y": r"\d{4}", "%y": r"\d\d", "%f": r"\d{1,6}", "%H": r"2[0-3]|[01]\d| ?\d", "%M": r"[0-5]?\d"}
_DIRECTIVES |= {"%S": r"6[01]|[0-5]?\d", "%d": r"3[01]|[12]\d|[0 ]?[1-9]", "%m": "1[0-2]|0?[1-9]"}
_DIRECTIVES |= {"%I": "1[0-2]|[0 ]?[1-9]"} | dict.fromkeys(["%a", "%A", "%b", "%B", "%p"], "[a-z]+")


def call_fromisoformat(cls, text):
    """Parse `text` by CPython's rules, and pass the sandbox the extended form."""
    if re.search(r"^\d{4}-?W\d\d|^\d{4}-?\d\d-?\d\d\D24|^24:|:.*[-+]\d\d:\d\d:\d\d", text):
        raise NotImplementedError(f"parsing the ISO 8601 form of {text!r} is not available in this sandbox")
    parts, time_text = [], text.removeprefix("T")
    date = re.match(_ISO_DATE, text)
    if date and cls.__name__ != "time":
        parts.append("-".join([date.group(1), date.group(3), date.group(4)]))
        time_text = text[date.end() + 1 :]
    time = re.fullmatch(_ISO_TIME, time_text)
    if time and (cls.__name__ == "time" or (date and cls.__name__ == "datetime")):
        hour, _, minute, second, fraction, zone, zone_minute = time.groups()
        zone = zone + ":00" if zone and zone != "Z" and not zone_minute else zone or ""
        parts.append(f"{hour}:{minute or '00'}:{second or '00'}.{(fraction or '0')[:6]}{zone}")
    elif not parts or date.end() < len(text):
        raise ValueError(f"Invalid isoformat string: {text!r}")
    return cls.fromisoformat("T".join(parts))


def call_strptime(cls, text, format):
    """Split `text` into fields by CPython's rules, so that `%Y`, for one, does not match "26"."""
    tokens = re.findall(r"%.|\s+|.", format)
    if "%d" in tokens and not {"%Y", "%y", "%G"} & set(tokens):
        raise ValueError("Day of month directive '%d' may not be used without a year directive.")
    patterns = [
        f"({_DIRECTIVES.get(token, '.+?')})" if token[0] == "%" else r"\s+" if token.isspace() else re.escape(token)
        for token in tokens
    ]
    match = re.fullmatch("(?i)" + "".join(patterns), text)
    if not match:
        raise ValueError(f"time data {text!r} does not match format {format!r}")
    return cls.strptime(".".join(match.groups()), ".".join([token for token in tokens if token[0] == "%"]))


def call_timedelta(days=0, seconds=0, microseconds=0, milliseconds=0, minutes=0, hours=0, weeks=0):
    """The sandbox rejects a float."""
    seconds += ((weeks * 7 + days) * 24 + hours) * 3600 + minutes * 60
    fraction = seconds % 1 * 10**6 + milliseconds * 1000 + microseconds
    return timedelta(seconds=int(seconds // 1), microseconds=round(fraction))
