"""A model's terms and grouping structure, before any encoding is fitted to the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from r2flow.config.schema import ModelDataOptions
from r2flow.formula.syntax import Node
from r2flow.formula.terms import FactorProduct, Formula, GroupTerm
from r2flow.formula.variables import Variables
from r2flow.preprocessing.auxiliary_formulas import AuxiliaryFormula
from r2flow.preprocessing.row_filters import RowSelection, select_varying_terms
from r2flow.records.notes.unions import DataNote

LEAVE_OUT_ROWS = "rows"  # the value of `leave_out` that selects leave-one-out by row


@dataclass(kw_only=True)
class ModelTerms:
    """A model's parsed formula and its table. `term_resolution` fills in the optional fields.

    Attributes
    ----------
    options, variables, formula
        The model's data options, the columns of its table, and its parsed formula.
    auxiliary_formulas
        The formulas of the family's other parameters.
    terms
        The population-level terms, with `.` expanded and without constant terms.
    notes
        The notes that arose while the terms were resolved.
    constant_factors
        The factors that were removed because they are constant in the used rows.
    dot_columns
        The columns that `.` stands for.
    group_terms
        The group terms of the formula, followed by those that `.` adds for identifiers.
    imputable_columns
        The stored columns whose missing values may be imputed, in this or a comparable model.
    cluster_keys
        The columns that define the clusters which cross-validation leaves out together.
    duplicate_indices
        The table's rows that are excluded as duplicates.
    """

    options: ModelDataOptions
    variables: Variables
    formula: Formula
    auxiliary_formulas: Sequence[AuxiliaryFormula] = ()
    terms: list[FactorProduct] = field(default_factory=list)
    notes: list[DataNote] = field(default_factory=list)
    constant_factors: list[Node] = field(default_factory=list)
    dot_columns: list[str] = field(default_factory=list)
    group_terms: list[GroupTerm] = field(default_factory=list)
    imputable_columns: list[str] = field(default_factory=list)
    cluster_keys: FactorProduct = ()
    duplicate_indices: Sequence[int] = ()

    @property
    def row_filters(self) -> list[str]:
        """The conditions under `where`."""
        return self.options.where or []

    @property
    def uses_imputation(self) -> bool:
        """Whether missing predictors are imputed, as opposed to their rows being dropped."""
        return self.options.incomplete != "drop"

    @property
    def factors(self) -> list[Node]:
        """The distinct factors of `terms`."""
        return list(dict.fromkeys(chain.from_iterable(self.terms)))

    @property
    def grouping_keys(self) -> list[Node]:
        """The columns that define the clusters and the groups. A column may occur twice."""
        group_keys = [key for group_term in self.group_terms for key in group_term.keys]
        return [*self.cluster_keys, *group_keys]

    @property
    def auxiliary_expressions(self) -> list[Node]:
        """The factors and offsets of `auxiliary_formulas`."""
        return [node for auxiliary in self.auxiliary_formulas for node in auxiliary.expressions]

    @property
    def non_imputable_expressions(self) -> list[Node]:
        """The expressions that are never imputed: all but the factors of `terms`."""
        group_nodes = [node for group_term in self.group_terms for node in group_term.nodes]
        return [
            self.formula.response,
            *group_nodes,
            *self.cluster_keys,
            *self.formula.offsets,
            *self.auxiliary_expressions,
        ]

    @property
    def required_expressions(self) -> list[Node]:
        """The distinct expressions for which a row needs an observed or imputed value."""
        expressions = [self.formula.response, *self.factors, *self.non_imputable_expressions]
        return list(dict.fromkeys(expressions))

    @property
    def column_names(self) -> list[str]:
        """The distinct stored or derived columns that `required_expressions` name."""
        names = (name for node in self.required_expressions for name in node.column_names)
        return list(dict.fromkeys(names))

    @property
    def stored_columns(self) -> list[str]:
        """The table's columns that the model reads, directly or through a derived column."""
        return [
            name
            for name in self.variables.list_source_columns(self.column_names)
            if name not in self.variables.derived_expressions
        ]

    def is_comparable_to(self, other: ModelTerms) -> bool:
        """Return whether `other` models the same outcome in the same rows of the same table."""
        return (
            self.variables is other.variables
            and self.row_filters == other.row_filters
            and self.formula.response == other.formula.response
            and self.uses_imputation == other.uses_imputation
        )

    def drop_constant_terms(self, rows: RowSelection) -> bool:
        """Remove the terms that are constant in the used `rows`. Return whether there were any."""
        initial_term_count = len(self.terms)
        self.terms, constant_factors = select_varying_terms(
            self.variables, self.terms, rows.is_used
        )
        self.constant_factors += constant_factors
        return len(self.terms) < initial_term_count
