"""Parse a request such as "New York to Oslo on 17 May for Ada Lovelace", for the scripted model.

The parser must consume every word. Any remainder is a parse error.
"""

import calendar
import re
from dataclasses import dataclass
from datetime import date, timedelta

WEEKDAYS = [name.lower() for name in calendar.day_name]
MONTHS = [name.lower() for name in calendar.month_abbr]
DAYS_AHEAD = {"today": 0, "tomorrow": 1, "the day after tomorrow": 2, "next week": 7}

WEEKDAY_PATTERN = "|".join(WEEKDAYS)
MONTH_PATTERN = "|".join([*calendar.month_name[1:], *calendar.month_abbr[1:], "Sept"])
DAY_PATTERN = r"(?:the )?(?P<day>\d{1,2})(?:st|nd|rd|th)?"
DATE_PATTERNS = [
    r"(?P<iso>\d{4}-\d\d-\d\d)",
    rf"(?:(?P<weekday>{WEEKDAY_PATTERN}) )?{DAY_PATTERN} (?:of )?(?P<month>{MONTH_PATTERN})(?: (?P<year>\d{{4}}))?",
    rf"(?:(?P<weekday>{WEEKDAY_PATTERN}) )?(?P<month>{MONTH_PATTERN}) {DAY_PATTERN}(?: (?P<year>\d{{4}}))?",
    rf"(?:this |next )?(?P<weekday>{WEEKDAY_PATTERN})",
    rf"(?P<relative>{'|'.join(DAYS_AHEAD)})",
]

PREFIX_PATTERN = (
    r"(?:(?:hi|hello|i|i'd|we|can|could|would|you|want|like|need|to go|to fly|to travel|to book|go|fly|travel|book"
    r"|find|search|show|get|for|me|a|an|the|some|flights?|trip|tickets?) )*+"
)
ROUTE_PATTERNS = [
    r"to (?P<destination>.+?)(?: from (?P<origin>.+?))?",
    r"(?:from )?(?P<origin>.+?) to (?P<destination>.+?)",
]
RESERVED_WORDS = re.compile(
    rf"\d|\b(?:{WEEKDAY_PATTERN}|today|tonight|tomorrow|yesterday|next|this|last|week|weekend|month|year|morning|evening"
    r"|christmas|easter|spring|summer|autumn|winter|from|to|on|in|at|by|via|for|and|or|with|not|back|return"
    r"|i|me|my|you|it|is|do|how|what|which|when|want|need|change|cancel|know|see|pay|bring)\b"
    rf"|^(?:{MONTH_PATTERN})$",
    re.IGNORECASE,
)


class TripParseError(ValueError):
    """The text cannot be parsed completely as a trip request."""


@dataclass
class TripRequest:
    destination: str
    origin: str | None
    day: date | None
    passenger: str | None


def parse_trip_request(text: str) -> TripRequest:
    """Parse all of `text`, or raise `TripParseError`."""
    if len(text) > 200:
        raise TripParseError
    text = re.sub(r"[,!?]|\.$|\bplease\b", " ", text, flags=re.IGNORECASE)
    day, text = extract_date(" ".join(text.split()))

    for route in ROUTE_PATTERNS:
        match = re.fullmatch(rf"{PREFIX_PATTERN}{route}(?: for (?:me|(?P<passenger>.+)))?", text, re.IGNORECASE)
        if match:
            break
    else:
        raise TripParseError

    request = TripRequest(parse_name(match["destination"]), None, day, None)
    if match["origin"]:
        request.origin = parse_name(match["origin"])
    if match["passenger"]:
        # Only capitalization distinguishes "for Ada" from "for work".
        if match["passenger"][0].islower():
            raise TripParseError
        request.passenger = parse_name(match["passenger"])
    return request


def extract_date(text: str) -> tuple[date | None, str]:
    """Return the date in `text`, if any, and the remaining text."""
    for pattern in DATE_PATTERNS:
        match = re.search(rf"\b(?:on |for )?{pattern}\b", text, re.IGNORECASE)
        if match:
            fields = {name: value.lower() for name, value in match.groupdict().items() if value}
            remaining_text = text[: match.start()] + text[match.end() :]
            try:
                return parse_date(fields), " ".join(remaining_text.split())
            except ValueError as error:
                raise TripParseError from error
    return None, text


def parse_date(fields: dict[str, str]) -> date:
    """Build a date from the groups that one of `DATE_PATTERNS` matched."""
    today = date.today()
    if "iso" in fields:
        return date.fromisoformat(fields["iso"])
    if "relative" in fields:
        return today + timedelta(DAYS_AHEAD[fields["relative"]])
    if "month" not in fields:
        days_ahead = (WEEKDAYS.index(fields["weekday"]) - today.weekday()) % 7
        return today + timedelta(days_ahead or 7)

    day = date(int(fields.get("year", today.year)), MONTHS.index(fields["month"][:3]), int(fields["day"]))
    if day < today and "year" not in fields:
        day = day.replace(year=today.year + 1)
    if "weekday" in fields and fields["weekday"] != WEEKDAYS[day.weekday()]:
        raise ValueError("The weekday does not match the date.")
    return day


def parse_name(text: str) -> str:
    """Parse a city or person name. Reject text that matches `RESERVED_WORDS`."""
    if RESERVED_WORDS.search(text) or len(text.split()) > 4:
        raise TripParseError
    if text.islower():
        return text.title()
    # A name may have lowercase inner words ("Rio de Janeiro"), but not a first or last one ("Oslo soon").
    words = text.split()
    if words[0].islower() or words[-1].islower():
        raise TripParseError
    return text
