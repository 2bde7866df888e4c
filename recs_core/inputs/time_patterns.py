"""Patterns for times, such as "d/M/yyyy": the usual ones, and the usual mistakes in their letters' case."""

import re
from collections.abc import Callable
from typing import NamedTuple

# Dates that are written as digits alone, and so could pass for epoch times.
DIGIT_PATTERNS = ["yyyyMM", "yyyyMMdd", "yyyyMMddHH", "yyyyMMddHHmm", "yyyyMMddHHmmss"]
_DATES = [
    "d/M/yyyy",
    "M/d/yyyy",
    "d.M.yyyy",
    "d-M-yyyy",
    "M-d-yyyy",
    "yyyy/M/d",
    "d/M/yy",
    "M/d/yy",
    "d-MMM-yyyy",
    "d MMM yyyy",
]
_TIMES_OF_DAY = ["[ H:mm[:ss]]", " h:mm[:ss] a"]  # Brackets mark an optional part.
TEXT_PATTERNS = [date + time_of_day for date in _DATES for time_of_day in _TIMES_OF_DAY]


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
