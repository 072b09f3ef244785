"""Validation of a config, with error messages that name the invalid key."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from r2flow.config.schema import Config, StudyOptions
from r2flow.priors import PRIOR_SPECS_BY_KIND
from r2flow.utils.errors import InputError, suggest_name

# The keys, list indices and union tags that lead to a value, as pydantic reports them.
ErrorLocation = tuple[int | str, ...]

# Output files in the directories that also hold a subdirectory named after each study.
RESERVED_STUDY_NAMES = (
    "index.html",
    "reproduction.csv",
    "index.log",
    "reproduction.log",
    "snakemake.log",
)
UNSUPPORTED_FEATURES_BY_KEY = {
    "weights": "Weights",
    "weight": "Weights",
    "censored": "Censored outcomes",
    "censoring": "Censored outcomes",
    "cens": "Censored outcomes",
}


def validate_config(raw_config: Mapping[str, Any]) -> Config:
    """Return `raw_config` as a `Config`, or raise an `InputError` that lists its errors."""
    try:
        config = Config.model_validate(raw_config)
    except ValidationError as error:
        # A misspelt required key is also reported as missing, so unknown keys take precedence.
        unknown_key_errors = [
            details for details in error.errors() if details["type"] == "extra_forbidden"
        ]
        messages = [
            _format_error(details, raw_config) for details in unknown_key_errors or error.errors()
        ]
    else:
        messages = list(_iter_duplicate_errors("studies", (study.name for study in config.studies)))
        for study in config.studies:
            messages += [f"study '{study.name}': {text}" for text in _iter_study_errors(study)]
    if messages:
        indented_messages = "\n".join(f"  {message}" for message in messages)
        raise InputError(f"The config is not valid.\n{indented_messages}")
    return config


def _format_error(details: ErrorDetails, raw_config: Mapping[str, Any]) -> str:
    """Return the location in `raw_config` and the description of the pydantic error `details`."""
    location = details["loc"]
    if details["type"] == "extra_forbidden":
        section_location = location[:-1]
        description = _describe_unknown_key(str(location[-1]), section_location)
        return f"{_format_location(section_location, raw_config)}: {description}"
    return f"{_format_location(location, raw_config)}: {_describe_invalid_value(details)}"


def _describe_unknown_key(key: str, section_location: ErrorLocation) -> str:
    """Describe the unknown `key`, and suggest a key of the section at `section_location`."""
    if key in UNSUPPORTED_FEATURES_BY_KEY:
        return f"{UNSUPPORTED_FEATURES_BY_KEY[key]} are not supported."
    valid_keys = _find_section_class(section_location).model_fields
    return f"unknown key '{key}'." + suggest_name(key, valid_keys, cutoff=0)


def _describe_invalid_value(details: ErrorDetails) -> str:
    """Describe the pydantic error `details`, and quote the invalid value if it is a scalar."""
    value = details["input"]
    if details["type"] == "union_tag_invalid":
        kind = str(details["ctx"]["tag"])
        return f"unknown prior '{kind}'." + suggest_name(kind, PRIOR_SPECS_BY_KIND, cutoff=0)
    if details["type"] == "string_pattern_mismatch" and details["loc"][-1] == "name":
        return f"'{value}' names a file, so it takes only letters, digits, _ . and -"
    message = details["msg"].removeprefix("Value error, ")
    return f"{message}, not {value!r}" if isinstance(value, str | int | float) else message


def _format_location(location: ErrorLocation, raw_config: Mapping[str, Any]) -> str:
    """Format `location` like "study 'a' > models > #2", with the study's name in `raw_config`."""
    labels = [
        f"#{part + 1}" if isinstance(part, int) else part
        for part in location
        if not _is_source_tag(str(part))
    ]
    if len(location) > 1 and location[0] == "studies":
        study = raw_config["studies"][location[1]]
        study_name = study.get("name") if isinstance(study, Mapping) else None
        study_label = f"study '{study_name}'" if study_name else f"study {labels[1]}"
        labels = [study_label, *labels[2:]]
    return " > ".join(labels) or "top level"


def _is_source_tag(part: str) -> bool:
    """Return whether `part` of an error location is a tag of the union `Source`, such as <url>."""
    return part.startswith("<")


def _iter_section_classes(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the pydantic models in the type `annotation`, including its nested arguments."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _iter_section_classes(argument)


def _find_section_class(location: ErrorLocation) -> type[BaseModel]:
    """Return the schema class of the config section at `location`."""
    candidates: list[type[BaseModel]] = [Config]
    for part in map(str, location):
        if part in candidates[0].model_fields and len(candidates) == 1:
            candidates = list(_iter_section_classes(candidates[0].model_fields[part].annotation))
        elif part in PRIOR_SPECS_BY_KIND:
            candidates = [PRIOR_SPECS_BY_KIND[part]]
        elif _is_source_tag(part):
            source_key = part.strip("<>")
            candidates = [section for section in candidates if source_key in section.model_fields]
    return candidates[0]


def _iter_duplicate_errors(list_key: str, names: Iterable[str]) -> Iterator[str]:
    """Yield a message for each duplicate among the `names` in the config list `list_key`.

    The comparison ignores case, because names become file names and some file systems ignore it.
    """
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            yield f"two {list_key} are named '{name}'"


def _iter_study_errors(study: StudyOptions) -> Iterator[str]:
    """Yield a message for each error in `study` that the schema does not detect."""
    if study.name.casefold() in RESERVED_STUDY_NAMES:
        yield "r2flow writes a file of that name, so the study needs another"
    model_names = [model.name for model in study.models]
    yield from _iter_duplicate_errors("models", model_names)
    for name in _iter_model_references(study):
        if name not in model_names:
            yield f"there is no model '{name}'." + suggest_name(name, model_names, cutoff=0)
    yield from _iter_selection_errors(study)
    if study.selection and study.reference_model in model_names:
        reference_options = study.get_data_options(study.reference_model)
        if reference_options.auxiliary_formulas:
            yield "selection does not support a formula for `sigma`. Set `selection: false`"


def _iter_model_references(study: StudyOptions) -> Iterator[str]:
    """Yield the model names that the `figures` and `selection` sections of `study` refer to."""
    yield from study.figures.lines
    for compared_models in study.figures.compare:
        yield from compared_models
    if study.figures.truncated_sigma:
        yield study.figures.truncated_sigma.model
    if study.selection and study.selection.reference:
        yield study.selection.reference


def _iter_selection_errors(study: StudyOptions) -> Iterator[str]:
    """Yield a message for each key of `study` that needs a method absent from its selection."""
    if study.published and study.published.selection and "kulprit" not in study.selection_methods:
        yield "a published selection is compared with kulprit's, so it needs that method"
    selection = study.selection
    if selection is None or "validated" in selection.methods:
        return
    if selection.force:
        yield "kulprit cannot force terms; add the method 'validated'"
    if selection.retain is not None or selection.size is not None:
        yield "kulprit has its own rule, so `retain` and `size` need the method 'validated'"
