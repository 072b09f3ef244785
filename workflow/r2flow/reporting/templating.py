"""The Jinja environment of the HTML pages."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.ext import Extension

from r2flow.reporting.formatting import (
    approximate_sd,
    format_number,
    format_percent,
    format_to_uncertainty,
)

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
INDENTATION_PATTERN = re.compile(r"^ +", re.MULTILINE)


class _IndentationStripper(Extension):
    """A Jinja extension that keeps a template's indentation out of the rendered page."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        """Remove the leading spaces from each line of the template `source`."""
        return INDENTATION_PATTERN.sub("", source)


@cache
def get_environment() -> jinja2.Environment:
    """Return the shared environment, which escapes all values and rejects undefined names.

    A misspelled or renamed variable, attribute or column therefore raises `jinja2.UndefinedError`
    instead of leaving part of a page blank.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        extensions=[_IndentationStripper],
    )
    environment.filters["format_number"] = format_number
    environment.filters["format_percent"] = format_percent
    environment.filters["format_to_uncertainty"] = format_to_uncertainty
    environment.globals["approximate_sd"] = approximate_sd
    return environment


def render_template(template_name: str, **context: Any) -> str:
    """Render the file `template_name` in `TEMPLATE_DIRECTORY` with the variables `context`."""
    return get_environment().get_template(template_name).render(**context)
