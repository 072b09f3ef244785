"""The report's sections on the checks, the priors, and the versions and citations."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from r2flow.reporting.page_content import Download, embed_study_tables, to_table_rows
from r2flow.reporting.summary_tables import TableRow
from r2flow.study.results import StudyResults

REPORTED_LIBRARIES = ("pymc", "nutpie", "bambi", "kulprit", "arviz", "snakemake", "numpy")
MAX_EXPANDED_FORMULAS = 10  # a longer list of priors is collapsed


@dataclass(frozen=True, kw_only=True)
class SharedFailure:
    """A failed `check`, its `finding`, and the `models` for which both are the same."""

    check: str
    finding: str
    models: list[str]


@dataclass(frozen=True, kw_only=True)
class ChecksSection:
    """The failed checks and the sampler diagnostics of every model."""

    failures: list[SharedFailure]
    failure_downloads: list[Download]
    diagnostics: list[TableRow]  # of diagnostics.csv
    diagnostic_downloads: list[Download]


@dataclass(frozen=True, kw_only=True)
class ModelPrior:
    """The prior of the model `name`: its `kind`, and the `formulas` of its distributions."""

    name: str
    kind: str
    formulas: list[str]

    @property
    def is_collapsed(self) -> bool:
        """Whether the formulas are so many that the page hides them at first."""
        return len(self.formulas) > MAX_EXPANDED_FORMULAS


@dataclass(frozen=True, kw_only=True)
class PriorsSection:
    """The prior of every model, and the posterior of its global hyperparameters."""

    models: list[ModelPrior]
    uses_term_standardization: bool  # whether any design has `standardise: terms`
    hyperparameters: list[TableRow]  # the rows of hyperparameters.csv that belong to no term
    downloads: list[Download]


@dataclass(frozen=True, kw_only=True)
class VersionsSection:
    """What is needed to reproduce and to cite the study."""

    seed: int
    library_versions: dict[str, str]
    prior_citations: list[str]
    uses_r2d2m2: bool  # whether an R2D2 prior is combined with group terms
    data_credits: Sequence[str]


def build_checks_section(results: StudyResults) -> ChecksSection:
    """Collect the diagnostics in `results`, and each distinct failure with its models."""
    grouped_failures = results.tables["failed_checks"].groupby(["check", "finding"], sort=False)
    return ChecksSection(
        failures=[
            SharedFailure(check=check, finding=finding, models=list(rows["model"]))
            for (check, finding), rows in grouped_failures
        ],
        failure_downloads=embed_study_tables(results, "failed_checks"),
        diagnostics=to_table_rows(results.tables["diagnostics"]),
        diagnostic_downloads=embed_study_tables(results, "diagnostics"),
    )


def build_priors_section(results: StudyResults) -> PriorsSection:
    """Collect the prior formulas and the global hyperparameters of the models in `results`."""
    models = [
        ModelPrior(name=model, kind=results.priors[model].kind, formulas=list(rows["formula"]))
        for model, rows in results.tables["priors"].groupby("model", sort=False)
    ]
    hyperparameters = results.tables["hyperparameters"]
    is_global = hyperparameters["term"].fillna("") == ""
    return PriorsSection(
        models=models,
        uses_term_standardization=any(
            results.get_prepared_data(model).summary.standardization == "terms"
            for model in results.priors
        ),
        hyperparameters=to_table_rows(hyperparameters[is_global]),
        downloads=embed_study_tables(results, "hyperparameters"),
    )


def build_versions_section(results: StudyResults, data_credits: Sequence[str]) -> VersionsSection:
    """Collect the installed versions, and the citations for `results` and its `data_credits`."""
    library_versions = {"r2flow": version("r2flow"), "Python": platform.python_version()}
    library_versions |= {library: version(library) for library in REPORTED_LIBRARIES}
    priors = results.priors.values()
    design = results.get_design(results.reference_model)
    return VersionsSection(
        seed=results.seed,
        library_versions=library_versions,
        prior_citations=list(dict.fromkeys(prior.citation for prior in priors if prior.citation)),
        uses_r2d2m2=bool(design.predictor.groups) and any(prior.kind == "r2d2" for prior in priors),
        data_credits=data_credits,
    )
