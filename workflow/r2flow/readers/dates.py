"""Recognition of dates and times in text, and in the display formats of Stata, SPSS and SAS."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

WEEKDAY_PATTERN = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
MONTH_PATTERN = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY_PATTERN = r"\d{1,2}(?:st|nd|rd|th)?"
TIME_PATTERN = r"\d{1,2}:\d{2}"
DATE_PATTERN = (
    rf"(?i)(?:{WEEKDAY_PATTERN},? )?(?:"
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"  # 2024-03-01
    r"|\d{1,2}[-/.]\d{1,2}[-/.]\d{2}(?:\d{2})?"  # 1/3/24
    r"|\d{4}-[01]\d"  # 2024-03
    rf"|{DAY_PATTERN}[-./ ]*{MONTH_PATTERN}(?:[-,/ ]*\d{{2,4}})?"  # 1 March 2024
    rf"|{MONTH_PATTERN}[- ]{DAY_PATTERN},? \d{{4}}"  # March 1st, 2024
    rf"|{MONTH_PATTERN}[- ]\d{{1,4}}"  # Mar-24
    rf"|(?:-?\d+ days?,? \+?)?{TIME_PATTERN}(?::\d{{2}}(?:\.\d+)?)?"  # 2 days 10:30:00
    rf")(?:(?:T|:|,? ){TIME_PATTERN}.*| ?[ap]m)?"  # an optional time of day, or am or pm
)


class DateFormat(NamedTuple):
    """A group of display formats under which a stored number is an offset from an epoch.

    Attributes
    ----------
    pattern
        The regex for the formats. It must match a whole format, because a user-defined format such
        as TIMEPT can start with the name of a built-in one.
    epoch
        The date that the number 0 denotes, in ISO format.
    scale
        The factor that converts a stored number to `unit`.
    unit
        NumPy's code for seconds ("s") or for months ("M").
    """

    pattern: str
    epoch: str
    scale: float
    unit: Literal["s", "M"]


SECONDS_PER_DAY = 86_400
# The largest offset from an epoch, by unit. Both are about 6,000 years.
MAX_OFFSET_BY_UNIT = {"s": 2e11, "M": 7e4}
FORMAT_WIDTH_PATTERN = r"\d*(\.\d*)?"

STATA_DATE_FORMATS = (
    DateFormat(r"%-?t[cC].*", "1960-01-01", 0.001, "s"),  # milliseconds
    DateFormat(r"%-?t?d.*", "1960-01-01", SECONDS_PER_DAY, "s"),  # days
    DateFormat(r"%-?tw.*", "1960-01-01", SECONDS_PER_DAY * 365.25 / 52, "s"),  # 52 weeks a year
    DateFormat(r"%-?tm.*", "1960-01", 1, "M"),  # months
    DateFormat(r"%-?tq.*", "1960-01", 3, "M"),  # quarters
    DateFormat(r"%-?th.*", "1960-01", 6, "M"),  # half-years
)

SPSS_FORMAT_NAMES = r"[AEJS]?DATE|(DATE|[DM])?TIME|YMDHMS|MOYR|QYR|WKYR"
SPSS_DATE_FORMATS = (
    DateFormat(rf"({SPSS_FORMAT_NAMES}){FORMAT_WIDTH_PATTERN}", "1582-10-14", 1, "s"),
)

SAS_SECOND_FORMAT_NAMES = (
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YYQC)|TIME(AMPM)?|TOD|HHMM"
    r"|([BE]|IS)8601(D[NTXZ]|T[MXZ]|L[XZ])|NLDATM(AP|DT|TM|[LMSW])?|NLTIM(E|AP)"
)
SAS_DAY_FORMAT_NAMES = (
    r"DATE|NLDATE(MD|YM|YQ|[LMSW])?|(WEEK|WORD)DAT[EX]|(YYMM(DD)?|MMDDYY|DDMMYY|MMYY|YYQ)[BCDNPS]?"
    r"|MONYY|YYMON|JULIAN|([BE]|IS)8601DA"
)
SAS_DATE_FORMATS = (
    DateFormat(rf"(?i)({SAS_SECOND_FORMAT_NAMES}){FORMAT_WIDTH_PATTERN}", "1960-01-01", 1, "s"),
    DateFormat(
        rf"(?i)({SAS_DAY_FORMAT_NAMES}){FORMAT_WIDTH_PATTERN}", "1960-01-01", SECONDS_PER_DAY, "s"
    ),
)


def find_dates(text: pd.Series) -> pd.Series:
    """Return the dates and times among the distinct values `text`.

    The result is empty if fewer than half of the values are dates or times.
    """
    is_date = text.str.fullmatch(DATE_PATTERN)
    is_date_column = 2 * is_date.sum() >= len(is_date)
    return text[is_date & is_date_column]


def convert_dates(
    cells: pd.Series, display_format: str, date_formats: Sequence[DateFormat]
) -> pd.Series:
    """Convert the numeric `cells` to timestamps if `display_format` is among `date_formats`.

    Under any other format, `cells` is returned unchanged. An out-of-range offset becomes missing.
    """
    for date_format in date_formats:
        if re.fullmatch(date_format.pattern, display_format):
            offsets = np.round(cells.to_numpy(float, na_value=np.nan) * date_format.scale)
            offsets[np.abs(offsets) > MAX_OFFSET_BY_UNIT[date_format.unit]] = np.nan
            epoch = np.datetime64(date_format.epoch)
            timestamps = epoch + offsets.astype(f"timedelta64[{date_format.unit}]")
            return pd.Series(timestamps.astype("datetime64[s]"), cells.index, name=cells.name)
    return cells
