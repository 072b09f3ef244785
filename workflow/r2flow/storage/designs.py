"""The conversion between a `Design` and its files: design.json and the arrays."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from r2flow.families import Family, get_family
from r2flow.families.response import Response
from r2flow.model.design import Design
from r2flow.model.groups import GroupingFactor, GroupTerms
from r2flow.model.linear_predictor import LinearPredictor
from r2flow.model.missing_values import MissingValues
from r2flow.model.scaling import ColumnScaling
from r2flow.model.splitter import Clusters, LeaveOneOut
from r2flow.model.terms import Term
from r2flow.storage import design_schema as schema
from r2flow.storage.migrations import DesignLayout, detect_design_layout, migrate_design
from r2flow.storage.schema import build_schema_error, check_names, parse_record, serialize_record
from r2flow.utils.arrays import Array
from r2flow.utils.files import FileContents, read_json


def serialize_design(design: Design, directory: Path) -> FileContents:
    """Yield the paths in `directory` and the contents of the files that store `design`."""
    yield from _serialize_predictor(design.predictor, directory)
    for name, predictor in design.auxiliary_predictors.items():
        yield from _serialize_predictor(predictor, directory / name)
    yield directory / schema.RESPONSE_FILE, design.response.values
    yield directory / schema.R_FACTOR_FILE, design.r_factor
    if design.splitter.duplicate_codes is not None:
        yield directory / schema.DUPLICATE_ROWS_FILE, design.splitter.duplicate_codes
    if design.response.trials is not None:
        yield directory / schema.TRIALS_FILE, design.response.trials
    if groups := design.predictor.groups:
        yield directory / schema.GROUP_LEVELS_FILE, groups.level_codes
        yield directory / schema.GROUP_VALUES_FILE, groups.values
    if clusters := design.splitter.clusters:
        yield directory / schema.CLUSTER_CODES_FILE, clusters.codes
    if missing_values := design.predictor.missing_values:
        assert missing_values.imputed_values is not None
        assert missing_values.r_factors is not None
        yield directory / schema.MISSING_MASK_FILE, missing_values.is_missing
        yield directory / schema.IMPUTATION_GRAM_FILE, missing_values.gram
        yield directory / schema.IMPUTED_VALUES_FILE, missing_values.imputed_values
        yield directory / schema.IMPUTATION_R_FACTORS_FILE, missing_values.r_factors
    yield directory / schema.DESIGN_FILE, serialize_record(_build_design_record(design))


def _serialize_predictor(predictor: LinearPredictor, directory: Path) -> FileContents:
    """Yield the files in `directory` for the matrix, the offset and the scaling of `predictor`."""
    scaling = predictor.scaling
    yield directory / schema.MATRIX_FILE, predictor.matrix
    yield directory / schema.OFFSET_FILE, predictor.offset
    yield directory / schema.CENTER_FILE, scaling.means
    yield directory / schema.SCALE_FILE, scaling.sds
    if scaling.transform is not None:
        buffer = io.BytesIO()
        sparse.save_npz(buffer, scaling.transform)
        yield directory / schema.MIXING_FILE, buffer.getvalue()


def _load_predictor(
    directory: Path, record: schema.DesignRecord | schema.PredictorRecord
) -> LinearPredictor:
    """Load what `_serialize_predictor` stored in `directory`, with the terms in `record`."""
    transform_path = directory / schema.MIXING_FILE
    return LinearPredictor(
        matrix=_map_array(directory / schema.MATRIX_FILE),
        offset=_map_array(directory / schema.OFFSET_FILE),
        column_names=record.columns,
        terms=[_restore_term(term) for term in record.terms],
        scaling=ColumnScaling(
            means=_map_array(directory / schema.CENTER_FILE),
            sds=_map_array(directory / schema.SCALE_FILE),
            transform=sparse.load_npz(transform_path) if transform_path.exists() else None,
        ),
    )


def load_design(directory: Path) -> Design:
    """Load the design in `directory`; a missing or unknown field or array raises `InputError`."""
    layout = detect_design_layout(directory)
    path = directory / schema.DESIGN_FILE
    record = parse_record(schema.DesignRecord, migrate_design(read_json(path), layout), path)
    family = _restore_family(record.family)
    _check_array_files(directory, record, layout, family)
    response = Response(
        name=record.response,
        values=_map_array(directory / schema.RESPONSE_FILE),
        trials=_load_optional_array(directory / schema.TRIALS_FILE),
    )
    predictor = replace(
        _load_predictor(directory, record),
        groups=_load_groups(directory, record),
        missing_values=_load_missing_values(directory, record),
    )
    splitter = LeaveOneOut(
        row_count=response.row_count,
        clusters=_load_clusters(directory, record),
        first_duplicates=_load_optional_array(directory / schema.DUPLICATE_ROWS_FILE),
    )
    auxiliary_predictors = {
        name: _load_predictor(directory / name, predictor_record)
        for name, predictor_record in (record.parameters or {}).items()
    }
    design = Design(family, response, predictor, splitter, auxiliary_predictors)
    if layout is not DesignLayout.FORMAT_1:
        design.cache_r_factor(_map_array(directory / schema.R_FACTOR_FILE))
    return design


def _check_array_files(
    directory: Path, record: schema.DesignRecord, layout: DesignLayout, family: Family
) -> None:
    """Raise `InputError` unless `directory` has exactly the array files that `record` implies."""
    actual = [
        path.name
        for path in directory.iterdir()
        if path.suffix in schema.ARRAY_SUFFIXES and not path.name.startswith(".")
    ]
    required = list(schema.REQUIRED_ARRAY_FILES)
    if layout is not DesignLayout.FORMAT_1:
        required.append(schema.R_FACTOR_FILE)
    if family.takes_trials:
        required.append(schema.TRIALS_FILE)
    for field, file_names in schema.ARRAY_FILES_BY_FIELD.items():
        if field in record.model_fields_set:
            required += file_names
        elif file_names[0] in actual:
            problem = f"the field `{field}` is missing, although {file_names[0]} exists"
            raise build_schema_error(directory / schema.DESIGN_FILE, [problem])
    check_names(directory, "file", actual, required, schema.OPTIONAL_ARRAY_FILES)


def _map_array(path: Path) -> Array:
    """Return the array at `path`, memory-mapped and read-only."""
    return np.asarray(np.load(path, mmap_mode="r"))


def _load_optional_array(path: Path) -> Array | None:
    """Load the array at `path`, or return None if there is no such file."""
    return np.load(path) if path.exists() else None


def _load_groups(directory: Path, record: schema.DesignRecord) -> GroupTerms | None:
    """Load the group terms, if the design has any."""
    if record.groups is None:
        return None
    return GroupTerms(
        factors=[restore_grouping(grouping) for grouping in record.groups],
        level_codes=np.load(directory / schema.GROUP_LEVELS_FILE),
        values=np.load(directory / schema.GROUP_VALUES_FILE),
    )


def _load_clusters(directory: Path, record: schema.DesignRecord) -> Clusters | None:
    """Load the clusters, if the design has any."""
    if record.clusters is None:
        return None
    return Clusters(
        name=record.clusters.name,
        codes=np.load(directory / schema.CLUSTER_CODES_FILE),
        is_validation_unit=record.clusters.preferred,
    )


def _load_missing_values(directory: Path, record: schema.DesignRecord) -> MissingValues | None:
    """Load the positions and imputations of the missing values, if the design has any."""
    if record.gaps is None:
        return None
    return MissingValues(
        is_missing=_map_array(directory / schema.MISSING_MASK_FILE),
        gram=_map_array(directory / schema.IMPUTATION_GRAM_FILE),
        ridge=record.gaps,
        imputed_values=_map_array(directory / schema.IMPUTED_VALUES_FILE),
        r_factors=_map_array(directory / schema.IMPUTATION_R_FACTORS_FILE),
    )


def _build_design_record(design: Design) -> schema.DesignRecord:
    """Convert all of `design` but its arrays to a record."""
    groups = None
    if design.predictor.groups:
        groups = [build_grouping_record(grouping) for grouping in design.predictor.groups.factors]
    clusters = None
    if design.splitter.clusters:
        clusters = schema.ClustersRecord(
            name=design.splitter.clusters.name,
            preferred=design.splitter.clusters.is_validation_unit,
        )
    parameters = {
        name: schema.PredictorRecord(
            columns=predictor.column_names,
            terms=[_build_term_record(term) for term in predictor.terms],
        )
        for name, predictor in design.auxiliary_predictors.items()
    }
    return schema.DesignRecord(
        columns=design.predictor.column_names,
        terms=[_build_term_record(term) for term in design.predictor.terms],
        response=design.response.name,
        groups=groups,
        clusters=clusters,
        gaps=design.predictor.missing_values.ridge if design.predictor.missing_values else None,
        family=_build_family_record(design.family),
        parameters=parameters or None,
    )


def _build_term_record(term: Term) -> schema.TermRecord:
    """Convert `term` to its record."""
    return schema.TermRecord(
        name=term.name,
        columns=list(term.column_indices),
        needs=list(term.lower_order_terms),
        categorical=term.is_categorical,
        joint=term.has_shared_scale,
        balanced_variance=term.balanced_variance,
        unshrunk=term.is_unshrunk,
        penalised=term.penalized_column_count,
    )


def _restore_term(record: schema.TermRecord) -> Term:
    """Convert `record` to a term."""
    return Term(
        name=record.name,
        column_indices=record.columns,
        lower_order_terms=record.needs,
        is_categorical=record.categorical,
        has_shared_scale=record.joint,
        balanced_variance=record.balanced_variance,
        is_unshrunk=record.unshrunk,
        penalized_column_count=record.penalised,
    )


def build_grouping_record(grouping: GroupingFactor) -> schema.GroupingRecord:
    """Convert `grouping` to its record."""
    return schema.GroupingRecord(
        name=grouping.name,
        levels=grouping.levels,
        columns=grouping.column_names,
        blocks=grouping.correlation_blocks,
        centre=grouping.column_means,
        scale=grouping.column_sds,
    )


def restore_grouping(record: schema.GroupingRecord) -> GroupingFactor:
    """Convert `record` to a grouping factor."""
    return GroupingFactor(
        name=record.name,
        levels=record.levels,
        column_names=record.columns,
        correlation_blocks=record.blocks,
        column_means=record.centre,
        column_sds=record.scale,
    )


def _build_family_record(family: Family) -> schema.FamilyRecord:
    """Convert `family` to its record."""
    state: schema.OrdinalStateRecord | schema.EmptyStateRecord
    if family.state:
        state = schema.OrdinalStateRecord.model_validate(family.state)
    else:
        state = schema.EmptyStateRecord()
    return schema.FamilyRecord(name=family.name, link=family.link.name, state=state)


def _restore_family(record: schema.FamilyRecord) -> Family:
    """Convert `record` to a family."""
    return get_family(record.name, record.link, record.state.model_dump())
