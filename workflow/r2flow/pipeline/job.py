"""One execution of a rule."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from r2flow.config.schema import StudyOptions
from r2flow.pipeline.plan import Plan
from r2flow.storage import paths


class JobName(NamedTuple):
    """A rule and its wildcards. `item` is a fit's model, or the file name of a download."""

    rule: str
    study: str = ""
    item: str = ""


@dataclass(frozen=True, eq=False)
class Job:
    """The description of a job, which is all that the process of its step receives.

    Attributes
    ----------
    plan
        The whole config.
    name
        The rule and its wildcards.
    config
        The part of the config on which the results depend, in JSON types: `params.config`.
    code_hash
        The hash of the step's source and of its libraries' versions: `params.code`.
    table_paths
        The data files that the step reads.
    input_paths
        The rule's `input`, which is set when Snakemake starts the job.
    thread_count
        The rule's `threads`, which is set when Snakemake starts the job.
    failure_causes
        For the index of a failed run, the cause of each missing report, by study name.
    """

    plan: Plan = field(repr=False)
    name: JobName
    config: Mapping[str, Any]
    code_hash: str
    table_paths: Sequence[str] = ()
    input_paths: Sequence[str] = ()
    thread_count: int = 1
    failure_causes: Mapping[str, str] = field(default_factory=dict)

    @property
    def rule(self) -> str:
        """The name of the rule."""
        return self.name.rule

    @property
    def study(self) -> StudyOptions:
        """The options of the study, for a rule that has the wildcard `study`."""
        return self.plan.studies[self.name.study]

    @property
    def item(self) -> str:
        """The model of a fit or the file name of a download, and otherwise empty."""
        return self.name.item

    @property
    def seed(self) -> int:
        """The seed of the config."""
        return self.plan.seed

    @property
    def params_hash(self) -> str:
        """The SHA-256 of the rule's `params`."""
        return hashlib.sha256(to_json([self.config, self.code_hash])).hexdigest()

    @property
    def label(self) -> str:
        """The job in messages: its wildcards, as in "study/model", or else its rule."""
        return "/".join(filter(None, (self.name.study, self.item))) or self.rule

    @property
    def file_stem(self) -> str:
        """The stem of the job's log and manifest, such as "fit_r2d2"."""
        return f"{self.rule}_{self.item}" if self.item else self.rule

    @property
    def log_path(self) -> Path:
        """The rule's `log`."""
        if self.rule == "fetch":
            return paths.LOGS_DIRECTORY / "fetch" / f"{self.item}.log"
        return paths.LOGS_DIRECTORY / self.name.study / f"{self.file_stem}.log"

    @property
    def manifest_path(self) -> Path:
        """The file that records what the job wrote, and from which inputs."""
        if self.rule == "fetch":
            output_directory = paths.DOWNLOAD_DIRECTORY
        else:
            output_directory = paths.RESULTS_DIRECTORY / self.name.study
        return output_directory / paths.MANIFEST_DIRECTORY_NAME / f"{self.file_stem}.txt"
