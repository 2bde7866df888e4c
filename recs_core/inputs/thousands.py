"""The marks that group a number's thousands, as a spreadsheet saves them: 1,234.5 or 1.234,5 or 1'234.5."""

_SPACES_AND_APOSTROPHES = r" '\u00a0\u202f\u2019"


def thousands_pattern(decimal: str | None) -> str:
    """Return a regular expression for Spark. Replacing its matches by "$1" deletes the marks of thousands.

    `decimal` is the table's decimal mark. None stands for a point that nothing confirms, and then 1,234 is
    left alone, since its comma could be the decimal mark. Text that is no grouped number has no match.
    """
    other_mark = "." if decimal == "," else ","
    mark = f"[{other_mark}{_SPACES_AND_APOSTROPHES}]"
    grouped_number = rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+(?:[{decimal or '.'}]\d*)?"
    if decimal is None:
        grouped_number = rf"(?!\d+,\d+\s*$){grouped_number}"
    first_group = rf"^\s*[-+]?(?={grouped_number}\s*$)\d+"
    later_group = r"\G(?!^)\d{3}"  # In Java, \G is the end of the previous match.
    return f"({first_group}|{later_group}){mark}"
