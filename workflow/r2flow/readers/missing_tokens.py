"""The lowercase tokens that denote a missing value without being declared in the config."""

# Tokens that are missing in numeric and in text columns.
MISSING_TOKENS = {
    "",
    "na",
    "n/a",
    "n.a.",
    "nan",
    "<na>",
    "null",
    "missing",
    ".",
    "?",
    "--",
    "#n/a",
    "#na",
}
# Hyphen, en dash and em dash. In a text column that also contains "+", they are a level.
DASH_TOKENS = {"-", "–", "—"}
SPREADSHEET_ERROR_TOKENS = {"#div/0!", "#value!", "#null!", "#num!", "#ref!", "#name?"}
# Tokens that are missing in a numeric column, but can be valid levels of a text column.
NUMERIC_MISSING_TOKENS = (
    DASH_TOKENS | SPREADSHEET_ERROR_TOKENS | {"none", "nil", "nd", "n.d.", "..", "..."}
)
ALL_MISSING_TOKENS = MISSING_TOKENS | NUMERIC_MISSING_TOKENS
