"""The sections and keys of the config. docs/config.md describes each key and its default."""

from collections.abc import Sequence
from pathlib import PurePath
from string import ascii_lowercase
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

from r2flow.families import FAMILIES
from r2flow.priors import AnyPrior
from r2flow.records.notes.family import (
    FamilyReason,
    FamilyRule,
    GaussianFigureKey,
    GaussianStatistic,
)
from r2flow.utils.limits import MAX_CHAINS, MAX_DRAWS
from r2flow.utils.options import Options, Proportion

DEFAULT_PRIOR_KINDS = ("wide_normal", "scaled_normal", "horseshoe", "r2d2")
LINEAR_GAUSSIAN_STATISTICS = frozenset({"least_squares", "br2"})  # other models lack them
FILE_NAME_PATTERN = r"\w[\w.-]*"


def _coerce_to_list(value: Any) -> list[Any]:
    """Return the items of `value` if it is a list or a tuple, and otherwise `[value]`."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _coerce_to_string(value: Any) -> Any:
    """Convert `value` to a string if it is a Boolean or a path. pydantic converts numbers."""
    return str(value) if isinstance(value, bool | PurePath) else value


def _expand_boolean_section(value: Any) -> Any:
    """Convert the `value` True to a section with default keys, and False to no section."""
    if isinstance(value, bool):
        return {} if value else None
    return value


def _get_section_values(options: Options, section: type[Options]) -> dict[str, Any]:
    """Return the values in `options`, by config key, of the fields that `section` declares."""
    return {key: value for key, value in options if key in section.model_fields}


# The name of a study or a model, which becomes part of output paths.
Name = Annotated[str, Field(pattern=f"^{FILE_NAME_PATTERN}$", max_length=100)]
OneOrMore = BeforeValidator(_coerce_to_list)
Text = Annotated[str, BeforeValidator(_coerce_to_string)]
TextList = Annotated[list[Text], OneOrMore]
if TYPE_CHECKING:  # a type checker cannot evaluate a `Literal` that is built at run time
    FamilyName = str
    LinkName = str
else:
    FamilyName = Literal[*dict.fromkeys(family.name for family in FAMILIES)]
    LinkName = Literal[*dict.fromkeys(family.link.name for family in FAMILIES)]


class DownloadSource(Options):
    """A data file that is downloaded from `url` and verified against `sha256`."""

    url: str = Field(pattern=rf"^https?://.*/{FILE_NAME_PATTERN}$")
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    credit: str = ""


class SimulationOptions(Options):
    """The shape and the true parameters of a simulated table."""

    rows: PositiveInt
    predictors: PositiveInt
    correlation: float = Field(0, ge=0, lt=1)
    levels: int = Field(0, ge=0, le=len(ascii_lowercase))  # each level is named by one letter
    effects: dict[str, float] = {}
    sigma: PositiveFloat = 1
    seed: NonNegativeInt = 1


class SimulatedSource(Options):
    """A table that is simulated instead of read from a file."""

    simulate: SimulationOptions


def _get_source_tag(value: Any) -> str:
    """Return the tag of the member of `Source` that the raw or validated `value` belongs to.

    The angle brackets distinguish a tag from a config key in the location of a validation error.
    """
    if isinstance(value, Options):
        value = type(value).model_fields
    if not isinstance(value, dict):
        return "<path>"
    return "<simulate>" if "simulate" in value else "<url>"


Source = Annotated[
    Annotated[Text, Tag("<path>")]
    | Annotated[DownloadSource, Tag("<url>")]
    | Annotated[SimulatedSource, Tag("<simulate>")],
    Discriminator(_get_source_tag),
]


class SamplerOptions(Options):
    """The `sampler` section. A value of None selects a default that depends on the model."""

    engine: Literal["auto", "pymc"] = "auto"
    chains: int = Field(default=4, ge=2, le=MAX_CHAINS)
    draws: int | None = Field(default=None, ge=100)
    tune: int | None = Field(default=None, ge=20, le=MAX_DRAWS)
    target_accept: Proportion | None = None
    min_ess: PositiveInt = 400
    retries: int = Field(default=3, ge=0, le=5)

    @model_validator(mode="after")
    def _check_total_draw_count(self) -> Self:
        """Raise `ValueError` if `chains` × `draws` exceeds `MAX_DRAWS`."""
        total_draw_count = self.chains * (self.draws or 0)
        if total_draw_count > MAX_DRAWS:
            raise ValueError(f"chains × draws is {total_draw_count:,}; the limit is {MAX_DRAWS:,}")
        return self


class ModelDataOptions(Options):
    """The keys that determine a model's design. A model's values override those of its study."""

    data: Annotated[list[Source], OneOrMore, Field(min_length=1)] | None = None
    formula: Annotated[list[str], OneOrMore] | None = None
    family: FamilyName | None = None
    link: LinkName | None = None
    offset: str | None = None
    event: str | bool | None = None
    where: TextList | None = None
    unshrunk: TextList | None = None
    standardise: Literal["terms", "columns"] | None = None
    leave_out: Text | None = None
    incomplete: Literal["impute", "drop"] | None = None

    @property
    def mean_formula(self) -> str:
        """The first entry of `formula`, which has the outcome on its left side."""
        return self.formula[0] if self.formula else ""

    @property
    def auxiliary_formulas(self) -> list[str]:
        """The other entries of `formula`, each with a parameter of the family on its left side."""
        return self.formula[1:] if self.formula else []


class ResolvedModelDataOptions(ModelDataOptions):
    """The data options of a model after merging with those of its study.

    Attributes
    ----------
    models_with_sigma_prior
        The names of the models that share these options and set a prior for σ, which the family
        must therefore have.
    """

    models_with_sigma_prior: list[str] = []


class ModelOptions(ModelDataOptions):
    """An entry of `models`: a named prior, with optional overrides of the study's keys."""

    name: Name
    prior: AnyPrior
    sampler: SamplerOptions | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        """Accept a prior kind as the whole `value`, and default `name` to the prior kind."""
        if isinstance(value, str):
            value = {"prior": value}
        if isinstance(value, dict) and "name" not in value:
            prior = value.get("prior")
            kind = prior.get("kind") if isinstance(prior, dict) else prior
            return {"name": kind or "model", **value}
        return value


class PublishedSelection(Options):
    """The published result of a variable selection, which kulprit's search should reproduce."""

    terms: list[str]
    shared: PositiveInt
    sizes: tuple[int, int]


class SelectionOptions(Options):
    """The `selection` section, which configures projection predictive variable selection."""

    reference: str | None = None
    max_terms: NonNegativeInt | None = None
    kulprit_max_terms: NonNegativeInt | None = None
    force: TextList = []
    smoothing: float | None = Field(default=None, ge=0, le=1)
    retain: float | None = Field(default=None, gt=0, le=1)
    size: NonNegativeInt | None = None
    methods: Annotated[list[Literal["validated", "kulprit"]], OneOrMore, Field(min_length=1)] = [
        "validated"
    ]

    @property
    def effective_kulprit_max_terms(self) -> int | None:
        """The value of `kulprit_max_terms`, which defaults to `max_terms`."""
        return self.max_terms if self.kulprit_max_terms is None else self.kulprit_max_terms

    @model_validator(mode="after")
    def _check_single_size_rule(self) -> Self:
        """Raise `ValueError` if both `retain` and `size` are set."""
        if self.retain is not None and self.size is not None:
            raise ValueError("give `retain` or `size`, not both")
        return self


class PublicationOptions(Options):
    """The `published` section, which names the publication that a case study reproduces."""

    source: str
    selection: PublishedSelection | None = None


class TruncatedSigmaOptions(Options):
    """A truncated Student t prior for σ, under which the prior R² of `model` is also plotted."""

    model: str
    df: PositiveFloat
    scale: PositiveFloat
    lower: PositiveFloat


class FigureOptions(Options):
    """The `figures` section, which selects and labels a study's figures."""

    general: bool = True
    labels: dict[str, str] = {}
    pair: tuple[str, str] | None = None
    compare: list[Annotated[list[str], Field(min_length=2)]] = []
    lines: TextList = []
    prior_zoom: tuple[float, float] | None = None
    truncated_sigma: TruncatedSigmaOptions | None = None


class ReadOptions(Options):
    """The keys that control how a study's files are parsed into columns."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    missing: dict[str, TextList] = {}
    categorical: TextList = []
    levels: dict[str, TextList] = {}
    derive: dict[str, str] = {}

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        """Raise `ValueError` unless `encoding` is None or names one of Python's text encodings."""
        try:
            b"?".decode(encoding or "utf-8", "ignore")
        except LookupError:
            raise ValueError("must be an encoding that Python knows, such as cp1250") from None
        return encoding


def _build_default_models() -> list[ModelOptions]:
    """Return one model for each of `DEFAULT_PRIOR_KINDS`."""
    return [ModelOptions.model_validate(kind) for kind in DEFAULT_PRIOR_KINDS]


class StudyOptions(ModelDataOptions, ReadOptions):
    """An entry of `studies`: the data, the models that are fitted to it, and the outputs."""

    name: Name
    title: str | None = None
    models: list[ModelOptions] = Field(default_factory=_build_default_models, min_length=1)
    selection: Annotated[SelectionOptions | None, BeforeValidator(_expand_boolean_section)] = (
        SelectionOptions()
    )
    predict: Text | None = None
    sampler: SamplerOptions = SamplerOptions()
    statistics: list[Literal["least_squares", "br2", "predictive"]] = []
    figures: FigureOptions = FigureOptions()
    published: PublicationOptions | None = None

    @model_validator(mode="after")
    def _check_required_keys(self) -> Self:
        """Raise `ValueError` unless the study or each of its models sets `data` and `formula`."""
        if not self.data and not all(model.data for model in self.models):
            raise ValueError("'data' is missing")
        if not self.mean_formula and not all(model.mean_formula for model in self.models):
            raise ValueError("'formula' is missing")
        return self

    def get_model(self, model_name: str) -> ModelOptions:
        """Return the entry of `models` that is named `model_name`."""
        return next(model for model in self.models if model.name == model_name)

    def get_sampler_options(self, model_name: str) -> SamplerOptions:
        """Return the `sampler` section of the model `model_name`, or else that of the study."""
        return self.get_model(model_name).sampler or self.sampler

    def get_data_options(self, model_name: str) -> ResolvedModelDataOptions:
        """Return the data options of the model `model_name`, merged with those of the study."""
        merged_values = self._merge_data_values(model_name)
        models_with_sigma_prior = [
            model.name
            for model in self.models
            if "sigma" in model.prior.model_fields_set
            and self._merge_data_values(model.name) == merged_values
        ]
        return ResolvedModelDataOptions(
            **merged_values, models_with_sigma_prior=models_with_sigma_prior
        )

    def _merge_data_values(self, model_name: str) -> dict[str, Any]:
        """Return the values of `ModelDataOptions` that apply to `model_name`, by config key.

        The model overrides the study, which overrides the defaults that `selection` implies.
        """
        merged_values: dict[str, Any] = {}
        if self.selection:
            merged_values["unshrunk"] = self.selection.force
        if "kulprit" in self.selection_methods:
            merged_values["incomplete"] = "drop"  # kulprit does not support imputation
        for options in (self, self.get_model(model_name)):
            for key, value in _get_section_values(options, ModelDataOptions).items():
                if value is not None:
                    merged_values[key] = value
        return merged_values

    @property
    def distinct_data_options(self) -> list[ResolvedModelDataOptions]:
        """The data options of the models without duplicates, which is one entry per design."""
        distinct_options: list[ResolvedModelDataOptions] = []
        for model in self.models:
            data_options = self.get_data_options(model.name)
            if data_options not in distinct_options:
                distinct_options.append(data_options)
        return distinct_options

    def get_design_index(self, model_name: str) -> int:
        """Return the index in `distinct_data_options` of the design of `model_name`."""
        return self.distinct_data_options.index(self.get_data_options(model_name))

    @property
    def gaussian_family_reason(self) -> FamilyReason | None:
        """The first setting that requires a Gaussian family, or None if there is none.

        With such a setting, a numeric response defaults to the Gaussian family.
        """
        for model in self.models:
            data_options = self.get_data_options(model.name)
            if data_options.family:
                continue
            if data_options.auxiliary_formulas:
                return FamilyRule.SIGMA_FORMULA
            if model.prior.gaussian_default_reason:
                return model.prior.gaussian_default_reason
        for statistic in self.statistics:
            if statistic in LINEAR_GAUSSIAN_STATISTICS:
                return GaussianStatistic(statistic=statistic)
        if self.figures.lines:
            return GaussianFigureKey(key="lines")
        if self.figures.truncated_sigma:
            return GaussianFigureKey(key="truncated_sigma")
        return None

    @property
    def read_options(self) -> ReadOptions:
        """The study's values of the keys in `ReadOptions`, without its other keys."""
        return ReadOptions.model_validate(_get_section_values(self, ReadOptions))

    @property
    def reference_model(self) -> str:
        """The name of the selection's reference model, which the report presents first."""
        if self.selection and self.selection.reference:
            return self.selection.reference
        return max(self.models, key=lambda model: model.prior.reference_priority).name

    @property
    def selection_methods(self) -> Sequence[str]:
        """The value of `selection.methods`, which is empty if selection is disabled."""
        return self.selection.methods if self.selection else ()


class Config(Options):
    """The top level of the config."""

    seed: NonNegativeInt = 1
    mirrors: TextList = ["../shared/data"]
    studies: list[StudyOptions] = Field(min_length=1)
