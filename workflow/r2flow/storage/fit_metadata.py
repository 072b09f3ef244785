"""The format of a fit's `about` attribute, which stores its `FitMetadata` as JSON.

Formats 1 to 3 have the sampler as its label and the failed checks as sentences. Format 1 has only
their `warning`. The records of failed checks are their own schema, which a test pins.
"""

import json
import re
from pathlib import Path
from typing import Any

from pydantic import Field

from r2flow.records.checks import Check, CheckFailure, StoredFailure
from r2flow.records.convergence import Convergence
from r2flow.records.fit_metadata import FitMetadata
from r2flow.records.methods import SamplerName, SamplingMethod
from r2flow.storage.schema import Record, parse_record

FIRST_VERSION_WITH_RECORDS = 4
SAMPLER_LABEL = re.compile(
    r"(?:exact|NUTS \((?P<sampler>[a-z, ]+)\))(?P<resampled>, corrected)?"
    r"(?:, (?P<imputations>\d+) imputations)?"
)


class ConvergenceRecord(Record):
    """The value of `convergence`."""

    divergences: int
    max_r_hat: float
    min_ess_bulk: float


class MethodRecord(Record):
    """The value of `method` from format 4 on."""

    sampler: SamplerName = Field(strict=False)
    importance_resampled: bool
    imputations: int


class CommonMetadataRecord(Record):
    """The keys that all formats share. `prior` has the prior's config keys."""

    prior: dict[str, Any]
    formulas: list[str]
    prior_mean: list[float]
    attempts: int
    target_accept: float
    thin: int
    convergence: ConvergenceRecord
    sampling_seconds: float
    refit_divergences: int
    seed: int


class MetadataRecord(CommonMetadataRecord):
    """The keys of the current format."""

    method: MethodRecord
    failures: list[CheckFailure]


class Format1MetadataRecord(CommonMetadataRecord):
    """The keys of format 1."""

    method: str = Field(pattern=f"^{SAMPLER_LABEL.pattern}$")
    warning: str


class Format2MetadataRecord(Format1MetadataRecord):
    """The keys of formats 2 and 3. `failed` has the sentences under each item of `warning`."""

    converged: bool
    failed: dict[str, list[str]]


def serialize_fit_metadata(metadata: FitMetadata) -> str:
    """Return the value of a fit's `about` attribute."""
    record = MetadataRecord(
        prior=dict(metadata.prior_options),
        formulas=list(metadata.prior_formulas),
        prior_mean=list(metadata.prior_mean),
        attempts=metadata.attempt_count,
        target_accept=metadata.target_accept,
        thin=metadata.thin,
        convergence=ConvergenceRecord(
            divergences=metadata.convergence.divergences,
            max_r_hat=metadata.convergence.max_r_hat,
            min_ess_bulk=metadata.convergence.min_ess_bulk,
        ),
        sampling_seconds=metadata.sampling_seconds,
        refit_divergences=metadata.refit_divergences,
        seed=metadata.seed,
        method=MethodRecord(
            sampler=metadata.method.sampler,
            importance_resampled=metadata.method.is_importance_resampled,
            imputations=metadata.method.imputation_count,
        ),
        failures=list(metadata.failures),
    )
    return json.dumps(record.model_dump())


def parse_fit_metadata(text: str, version: int, path: Path) -> FitMetadata:
    """Parse `text`, the `about` attribute of the fit at `path`, which has the format `version`."""
    content = json.loads(text)
    if version >= FIRST_VERSION_WITH_RECORDS:
        record = parse_record(MetadataRecord, content, path)
        method = SamplingMethod(
            sampler=record.method.sampler,
            is_importance_resampled=record.method.importance_resampled,
            imputation_count=record.method.imputations,
        )
        return _build_metadata(record, method, record.failures)
    record_type = Format1MetadataRecord if version == 1 else Format2MetadataRecord
    old_record = parse_record(record_type, content, path)
    method = _parse_sampler_label(old_record.method)
    return _build_metadata(old_record, method, _migrate_failures(old_record))


def _build_metadata(
    record: CommonMetadataRecord, method: SamplingMethod, failures: list[CheckFailure]
) -> FitMetadata:
    """Combine the keys of `record` with the two values whose format depends on the version."""
    return FitMetadata(
        prior_options=record.prior,
        prior_formulas=record.formulas,
        prior_mean=record.prior_mean,
        method=method,
        attempt_count=record.attempts,
        target_accept=record.target_accept,
        thin=record.thin,
        convergence=Convergence(
            divergences=record.convergence.divergences,
            max_r_hat=record.convergence.max_r_hat,
            min_ess_bulk=record.convergence.min_ess_bulk,
        ),
        failures=failures,
        sampling_seconds=record.sampling_seconds,
        refit_divergences=record.refit_divergences,
        seed=record.seed,
    )


def _parse_sampler_label(label: str) -> SamplingMethod:
    """Return the method whose `SamplingMethod.label` is `label`."""
    match = SAMPLER_LABEL.fullmatch(label)
    assert match, "the record validates the label"
    return SamplingMethod(
        sampler=SamplerName(match["sampler"] or SamplerName.EXACT),
        is_importance_resampled=bool(match["resampled"]),
        imputation_count=int(match["imputations"] or 0),
    )


def _migrate_failures(record: Format1MetadataRecord) -> list[CheckFailure]:
    """Return one `StoredFailure` for each sentence of a `record` of format 1, 2 or 3."""
    sentences_by_warning = {}
    if isinstance(record, Format2MetadataRecord):
        sentences_by_warning = record.failed
    elif record.warning:
        sentences_by_warning = {record.warning: [record.warning]}
    return [
        StoredFailure(check=Check(warning.partition(":")[0]), warning=warning, text=sentence)
        for warning, sentences in sentences_by_warning.items()
        for sentence in sentences
    ]
