"""The marks that group a number's thousands, as a spreadsheet saves them: 1,234.5 or 1.234,5 or 1'234.5."""

_SPACES_AND_APOSTROPHES = r" '\u00a0\u202f\u2019"

# By the decimal mark: the characters that may group thousands, and the numbers in which they surely do.
_MARKS = {".": f"[,{_SPACES_AND_APOSTROPHES}]", ",": f"[.{_SPACES_AND_APOSTROPHES}]"}
_GROUPED_NUMBERS = {
    # The point is also the default mark. So 1,234 is left alone, since its comma may be a decimal mark.
    ".": rf"(?!\d+,\d+\s*$)[1-9]\d{{0,2}}(?:{_MARKS['.']}\d{{3}})+(?:\.\d*)?",
    ",": rf"[1-9]\d{{0,2}}(?:{_MARKS[',']}\d{{3}})+(?:,\d*)?",
}


def thousands_pattern(decimal: str) -> str:
    """Return a regular expression for Spark. Replacing its matches by "$1" deletes the marks of thousands.

    `decimal` is the table's decimal mark. The expression matches nothing in text that is no grouped number.
    """
    first_group = rf"^\s*[-+]?(?={_GROUPED_NUMBERS[decimal]}\s*$)\d+"
    later_group = r"\G(?!^)\d{3}"  # In Java, \G is the end of the previous match.
    return f"({first_group}|{later_group}){_MARKS[decimal]}"
