"""The headers that mark a column as an identifier of rows, of observational units or of clusters.

Each constant that ends in `_WORDS` is a regex alternation.
"""

import re

# Words for one person. They are identifiers even without a suffix such as "id".
PERSON_WORDS = "subject|subj|patient|participant|respondent|person"
# Words for one observational unit: a person, an animal or a record.
UNIT_WORDS = (
    f"{PERSON_WORDS}|usubj|sub|pat|pt|part|resp|pers|ind|indiv|individual|user|member|child|student"
    "|stud|pupil|woman|mother|mom|employee|emp|worker|customer|cust|client|animal|mouse|rat|plant"
    "|case|record|rec|sample|specimen"
)
# Words for the clusters that units are nested in, from the outermost to the innermost.
CLUSTER_WORDS_BY_DEPTH = (
    "country|region|province|county|district|city|town|village|community|study|cohort",
    "site|cent(?:er|re)|hospital|hosp|clinic|facility|institution|inst|lab|laboratory"
    "|school|university|farm|firm|company|cluster",
    "ward|department|class|classroom|team|household|hh|family|fam|couple|dyad|litter|cage|pen|herd"
    "|tank|plot",
)
CLUSTER_WORDS = "|".join(CLUSTER_WORDS_BY_DEPTH)
ID_SUFFIX_PATTERN = r"[\W_]?(?:id|no|nr|num|number)\.?"

# Headers of unit or cluster identifiers. Words that merely end in "id", such as lipid, acid, paid
# and covid, do not match.
IDENTIFIER_HEADER_REGEX = re.compile(
    rf"(?i:(.*[\W_])?id\d?|id[\W_].+|id(no|nr|num|code)|id({UNIT_WORDS})|identifier|{PERSON_WORDS}"
    rf"|({UNIT_WORDS}){ID_SUFFIX_PATTERN}|({CLUSTER_WORDS})id|uuid|guid|mrn|seqn)"
    r"|.*[a-z]I[dD]"
)
# Abbreviations that can also name a measurement: pid is party identification, or pelvic
# inflammatory disease.
ABBREVIATED_HEADER_REGEX = re.compile(r"(?i)[cefiprsu]id")
# Headers of row numbers, including those that r2flow, pandas and R give to an unnamed column.
ROW_HEADER_REGEX = re.compile(
    r"(?i)\(column 1\)|unnamed: 0|\.\.\.1|#|row.?(names?)?|index|obs|case|n[or]\.?"
    rf"|(row|obs|serial){ID_SUFFIX_PATTERN}"
)

# Headers that determine a column's depth in a hierarchy.
INNERMOST_HEADER_REGEX = re.compile(
    rf"(?i)id({ID_SUFFIX_PATTERN})?|[cefipsu]id|(id[\W_]?)?({UNIT_WORDS})({ID_SUFFIX_PATTERN})?"
)
CLUSTER_HEADER_REGEXES = [
    re.compile(rf"(?i)(?:.*[\W_]|id)?(?:{words})(?:{ID_SUFFIX_PATTERN}|[\W_]?(?:code|name))?")
    for words in CLUSTER_WORDS_BY_DEPTH
]
TREATMENT_ARM_HEADER_REGEX = re.compile(r"(?i)((study|treatment)[\W_]?)?(arm|group)")


def is_identifier_name(name: str) -> bool:
    """Return whether distinct integers under the header `name` identify the rows."""
    return any(
        regex.fullmatch(name)
        for regex in (IDENTIFIER_HEADER_REGEX, ABBREVIATED_HEADER_REGEX, ROW_HEADER_REGEX)
    )


def get_nesting_depth(name: str) -> int | None:
    """Return the depth in a hierarchy that the header `name` suggests.

    The depth is 0 for a region or a treatment arm, and is largest for an observational unit. It is
    None for a factor that is not nested, such as an item, a rater or a period.
    """
    if INNERMOST_HEADER_REGEX.fullmatch(name):
        return len(CLUSTER_HEADER_REGEXES)
    if TREATMENT_ARM_HEADER_REGEX.fullmatch(name):
        return 0
    for depth, regex in enumerate(CLUSTER_HEADER_REGEXES):
        if regex.fullmatch(name):
            return depth
    return None
