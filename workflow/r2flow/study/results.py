"""`StudyResults`, through which each stage of a study reads the outputs of the earlier ones."""

from collections.abc import MutableMapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from r2flow.config.schema import StudyOptions
from r2flow.fitting.result import FitResult
from r2flow.model.design import Design
from r2flow.model.term_lookup import find_name
from r2flow.preprocessing.prepared_data import PreparedData
from r2flow.priors import PriorSpec
from r2flow.utils.seeds import derive_seed


@dataclass
class StudyResults:
    """A study's options, and the outputs of the stages that have run so far.

    `analyse` fills the mappings in memory. In the pipeline they load each value from its file on
    first access, so `in` and iteration see only the values that have been loaded.

    Attributes
    ----------
    study
        The study's validated config.
    seed
        The config's seed, from which each stage derives its own.
    prepared_data
        Each design with its encoder and summary, by index in `study.distinct_data_options`.
    fits
        The fits, by model name.
    tables
        The output tables, by the path of their CSV file without its suffix, such as "r2" or
        "selection/projected".
    projections
        The selected model's term names and projected posterior, under the key "selected".
    """

    study: StudyOptions
    seed: int
    prepared_data: MutableMapping[int, PreparedData] = field(default_factory=dict)
    fits: MutableMapping[str, FitResult] = field(default_factory=dict)
    tables: MutableMapping[str, pd.DataFrame] = field(default_factory=dict)
    projections: MutableMapping[str, tuple[list[str], xr.DataTree]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The study's name, which is also the name of its output directory."""
        return self.study.name

    @property
    def title(self) -> str:
        """The heading of the study's report; by default its name."""
        return self.study.title or self.name

    @cached_property
    def reference_model(self) -> str:
        """The name of the model that the selection projects and the report describes first."""
        return self.study.reference_model

    @cached_property
    def priors(self) -> dict[str, PriorSpec]:
        """Each model's prior by the model's name, in the config's order."""
        return {model.name: model.prior for model in self.study.models}

    @cached_property
    def design_indices(self) -> dict[str, int]:
        """Each model's key in `prepared_data`, by the model's name."""
        return {model: self.study.get_design_index(model) for model in self.priors}

    def derive_seed(self, *stage: str) -> int:
        """Derive this study's seed for the stage whose names are `stage`, such as "fit", "r2d2"."""
        return derive_seed(self.seed, self.name, *stage)

    def create_rng(self, *stage: str) -> np.random.Generator:
        """Create a random number generator with the seed that is derived for `stage`."""
        return np.random.default_rng(self.derive_seed(*stage))

    def get_prepared_data(self, model: str) -> PreparedData:
        """Return the design, encoder and data summary of the model named `model`."""
        return self.prepared_data[self.design_indices[model]]

    def get_design(self, model: str) -> Design:
        """Return the design of the model named `model`."""
        return self.get_prepared_data(model).design

    def group_models_by_design(self) -> list[list[str]]:
        """Group the names of the models that share a design, the reference model's group first."""
        reference_index = self.design_indices[self.reference_model]
        models_by_design: dict[int, list[str]] = {reference_index: []}
        for model, design_index in self.design_indices.items():
            models_by_design.setdefault(design_index, []).append(model)
        return list(models_by_design.values())

    def get_label(self, name: str) -> str:
        """Return the label that `figures.labels` gives the column or term `name`; else `name`."""
        labels = self.study.figures.labels
        labeled_names = list(labels)
        index = find_name(name, labeled_names)
        return name if index is None else labels[labeled_names[index]]
