"""Patterns for times, such as "d/M/yyyy": those that fit an example, and mistakes in their case."""

import re
from collections.abc import Callable
from typing import NamedTuple

# Dates that are written as digits alone, and so could pass for epoch times.
DIGIT_PATTERNS = ["yyyyMM", "yyyyMMdd", "yyyyMMddHH", "yyyyMMddHHmm", "yyyyMMddHHmmss"]
WEEKDAY = r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? *"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_ANY_MONTH_NAME = "[MMMM][MMM]"  # Brackets mark an optional part.
_DATE_PART = re.compile(
    rf"(?P<weekday>{WEEKDAY})|(?P<month>{_MONTH})|(?P<number>\d+)|(?P<word>[a-z]+)|.", re.I
)
_CLOCK = re.compile(
    r"(?P<lead>,? |T|:| at )\d\d?:\d\d(?!\d)(?::\d\d)?(?P<fraction>\.\d+)?"
    r"(?P<half>\s?(?=[AP]M))?(?:[AP]M)?(?P<offset> ?(?:Z|[-+]\d\d:?\d\d))?",
    re.IGNORECASE,
)
_CLOCK_MARK = "\0"


class _CaseMistake(NamedTuple):
    """Letters that spreadsheets and other languages write in one case, and Spark needs in the other."""

    letters: str  # A regular expression for the wrong letters.
    correct: Callable[[str], str]
    only_if: str = ""  # A regular expression that the pattern as a whole must match.

    def corrected(self, text: str) -> str:
        """Change the case of this mistake's letters in a part of a date pattern, such as YYYY to yyyy."""
        return re.sub(self.letters, lambda match: self.correct(match.group()), text)


# Each correction sees the result of the ones before it.
_CASE_MISTAKES = [
    _CaseMistake(r"Y", str.lower),  # Y is the year of the ISO week.
    _CaseMistake(r"D", str.lower, only_if="[Mm]"),  # D is the day of the year, which needs no month.
    _CaseMistake(r"h", str.upper, only_if="^[^a]*$"),  # h is the hour of 12, which needs AM or PM.
    _CaseMistake(r"(?<=[Hh])M+|(?<=[Hh][:.])M+", str.lower),  # After the hour come minutes, not the month.
    _CaseMistake(r"(?<=m[:.])SS(?!S)", str.lower),  # After the minutes come seconds, not a fraction.
    # In a date without a month, minutes that follow no hour are meant as the month.
    _CaseMistake(r"(?<![Hm])(?<!H[:.])m+", str.upper, only_if="^(?=.*[dy])[^ML]*$"),
]


def patterns_for(example: str) -> tuple[str, ...]:
    """Return the patterns in which a date might be written so: one for each order of day, month and year.

    "03/04/2024 12:30" gives "d/M/yyyy[ H:mm[:ss]]" and "M/d/yyyy[ H:mm[:ss]]".
    """
    example = re.sub(" +", " ", example.strip())
    clock = _CLOCK.search(example)
    date = example.replace(clock[0], _CLOCK_MARK, 1) if clock else example + _CLOCK_MARK
    if re.search(r"[][{}#']", date):  # These have a meaning in a pattern.
        return ()
    clock_pattern = _clock_pattern(clock) if clock else " H:mm[:ss]"
    if date.endswith(_CLOCK_MARK):  # Spreadsheets leave out a time of midnight.
        clock_pattern = f"[{clock_pattern}]"

    parts = list(_DATE_PART.finditer(date))
    numbers = [part[0] for part in parts if part["number"]]
    template = "".join(map(_part_of_template, parts)).replace(_CLOCK_MARK, clock_pattern)
    has_month_name = any(part["month"] for part in parts)
    return tuple(template.format(*letters) for letters in _orders_of(numbers, has_month_name))


def _clock_pattern(clock: re.Match[str]) -> str:
    """Return the pattern of a time of day that `_CLOCK` has matched, with what leads to it."""
    lead = re.sub("[A-Za-z]+", r"'\g<0>'", clock["lead"])
    seconds = "[:ss[.SSSSSS]]" if clock["fraction"] else "[:ss]"
    pattern = f"{lead}H:mm{seconds}" if clock["half"] is None else f"{lead}h:mm{seconds}{clock['half']}a"
    if offset := clock["offset"]:
        pattern += (" " if offset.startswith(" ") else "") + ("XXX" if ":" in offset else "XX")
    return pattern


def _part_of_template(part: re.Match[str]) -> str:
    """Return the pattern for one part of a date, with {} for a number, whose meaning is still open."""
    templates = {"weekday": "EEE ", "month": _ANY_MONTH_NAME, "number": "{}", "word": f"'{part[0]}'"}
    return templates.get(part.lastgroup or "", part[0])


def _orders_of(numbers: list[str], has_month_name: bool) -> list[tuple[str, ...]]:
    """List the letters that a date's numbers may stand for, such as (d, M, yyyy) and (M, d, yyyy)."""
    orders: list[tuple[str, ...]]
    if has_month_name:
        orders = [("d", "yyyy"), ("d", "yy"), ("yyyy", "d")]
    else:
        orders = [order for y in ("yyyy", "yy") for order in [("d", "M", y), ("M", "d", y), (y, "M", "d")]]

    def fits(letters: str, number: str) -> bool:
        return len(number) == len(letters) if "y" in letters else len(number) <= 2

    return [order for order in orders if len(order) == len(numbers) and all(map(fits, order, numbers))]


def order_of_date(pattern: str) -> list[str]:
    """Return the order of a pattern's day, month and year: d, M and y for "dd/MM/yyyy H:mm"."""
    return list(dict.fromkeys(re.findall("[dMy]", without_quoted_text(pattern))))


def without_weekday(pattern: str) -> str:
    """Remove the weekday from a pattern: "EEE, d MMM" gives "d MMM". Quoted text stays."""
    return re.sub(r"('[^']*')|E+\.?,? *", lambda match: match[1] or "", pattern)


def with_correct_case(pattern: str) -> str:
    """Correct the case of a date pattern's letters: "DD/mm/YYYY" gives "dd/MM/yyyy". Quoted text stays.

    Spark gives each case its own meaning, so a pattern from a spreadsheet would be misread.
    """
    has_a_date = re.search("[dy]", pattern, re.IGNORECASE)
    if not has_a_date:
        return pattern
    for mistake in _CASE_MISTAKES:
        # Some letters are wrong only in some patterns: h, the hour of 12, only without AM or PM.
        if re.search(mistake.only_if, without_quoted_text(pattern)):
            parts = re.split("('[^']*')", pattern)  # The parts at odd indices are quoted text.
            parts[::2] = [mistake.corrected(part) for part in parts[::2]]
            pattern = "".join(parts)
    return pattern


def without_quoted_text(pattern: str) -> str:
    """Remove a pattern's literal text, such as the 'T' in "yyyy-MM-dd'T'HH"."""
    return re.sub("'[^']*'", "", pattern)
