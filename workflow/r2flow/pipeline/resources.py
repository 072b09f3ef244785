"""The threads, memory and run time that a job requests, estimated from the size of its table.

The coefficients of the estimates were chosen empirically.
"""

from pathlib import Path
from typing import NamedTuple

from r2flow.config.schema import SimulatedSource
from r2flow.utils.limits import MAX_DENSE_COLUMNS

SAMPLE_BYTES = 1_000_000  # the prefix of a text file from which its shape is extrapolated
DELIMITERS = (b",", b";", b"\t", b"|")
PARQUET_SUFFIXES = (".parquet", ".pq")
BINARY_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")
BINARY_BYTES_PER_CELL = 4
# These are assumed where a file does not give them.
DEFAULT_ROW_COUNT = 10_000
DEFAULT_COLUMN_COUNT = 50

MAX_THREAD_COUNT = 4
MAX_SERIAL_SELECTION_ROWS = 30_000

BASE_MEMORY_MB = 700  # on a cluster, each job has its own Snakemake process and imports
BASE_RUNTIME_MINUTES = 5
KULPRIT_MB_PER_ROW = 0.3
KULPRIT_MAX_ROWS = 10_000
GROUP_EFFECTS_MB_PER_ROW = 0.015
MAX_GROUP_EFFECTS_MB = 3000
RULES_WITHOUT_DRAWS = ("prepare", "report")


class TableShape(NamedTuple):
    """The estimated numbers of rows and columns of a table."""

    row_count: int
    column_count: int

    @property
    def cell_count(self) -> int:
        """The number of rows times the number of columns."""
        return self.row_count * self.column_count


class LinearCost(NamedTuple):
    """A cost, in megabytes or minutes, that is linear in a table's cells and columns."""

    constant: float
    per_million_cells: float
    per_column: float

    def evaluate_for(self, shape: TableShape) -> float:
        """Return the cost for a table of `shape`."""
        cell_cost = self.per_million_cells * shape.cell_count / 1e6
        return self.constant + cell_cost + self.per_column * shape.column_count


# In addition to `BASE_MEMORY_MB`, with a margin for imputations.
MEMORY_MB_BY_RULE = {
    "prepare": LinearCost(constant=100, per_million_cells=90, per_column=0.02),
    "fit": LinearCost(constant=400, per_million_cells=35, per_column=0.8),
    "evaluate": LinearCost(constant=150, per_million_cells=30, per_column=0.6),
    "kulprit": LinearCost(constant=400, per_million_cells=0, per_column=0),
    "select": LinearCost(constant=600, per_million_cells=35, per_column=0.5),
    "predict": LinearCost(constant=200, per_million_cells=35, per_column=0.3),
    "score": LinearCost(constant=150, per_million_cells=30, per_column=0.6),
    "figures": LinearCost(constant=100, per_million_cells=2, per_column=0.4),
    "report": LinearCost(constant=0, per_million_cells=0, per_column=0),
}
# With a margin for a binary outcome, retries and K-fold refits.
RUNTIME_MINUTES_BY_RULE = {
    "fit": LinearCost(constant=10, per_million_cells=40, per_column=0.05),
    "kulprit": LinearCost(constant=15, per_million_cells=1000, per_column=1),
    "select": LinearCost(constant=5, per_million_cells=20, per_column=0.02),
}
DEFAULT_RUNTIME_MINUTES = LinearCost(BASE_RUNTIME_MINUTES, per_million_cells=0.2, per_column=0.002)


def estimate_shape(source: str | SimulatedSource) -> TableShape:
    """Estimate the shape of the table `source`, a path or a simulation, without parsing it.

    Snakemake needs the resources of all jobs before any job has read the table.
    """
    if isinstance(source, SimulatedSource):
        return TableShape(source.simulate.rows, source.simulate.predictors)
    path = Path(source)
    if not path.is_file():  # a download that has not been fetched yet
        return TableShape(DEFAULT_ROW_COUNT, DEFAULT_COLUMN_COUNT)
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return _read_parquet_shape(path)
    if path.suffix.lower() in BINARY_SUFFIXES:
        row_count = path.stat().st_size // (BINARY_BYTES_PER_CELL * DEFAULT_COLUMN_COUNT)
        return TableShape(row_count, DEFAULT_COLUMN_COUNT)
    return _estimate_text_shape(path)


def _read_parquet_shape(path: Path) -> TableShape:
    """Return the shape in the metadata of the Parquet file at `path`; zeros if it is invalid."""
    import pyarrow.parquet as pq

    try:
        metadata = pq.read_metadata(path)
    except OSError, ValueError:
        return TableShape(0, 0)  # the job that reads the file reports the error
    return TableShape(metadata.num_rows, metadata.num_columns)


def _estimate_text_shape(path: Path) -> TableShape:
    """Extrapolate the shape of the text file at `path` from its first `SAMPLE_BYTES` bytes."""
    with path.open("rb") as file:
        sample = file.read(SAMPLE_BYTES)
    line_count = max(len(sample.splitlines()), 1)
    row_count = line_count * path.stat().st_size // max(len(sample), 1)
    delimiter_count = max(sample.count(delimiter) for delimiter in DELIMITERS)
    if delimiter_count == 0:  # the fields are separated by whitespace
        delimiter_count = len(sample.split())
    return TableShape(row_count, 1 + delimiter_count // line_count)


def choose_fit_threads(shape: TableShape, model_count: int, core_count: int | None) -> int:
    """Return the threads for one of a study's `model_count` fits to a table of `shape`.

    A fit to a wide table can take minutes, so its chains and refits get a share of `core_count`.
    That is None on a cluster, where jobs do not share cores.
    """
    if shape.column_count <= MAX_DENSE_COLUMNS:
        return 1
    if not core_count:
        return MAX_THREAD_COUNT
    return _split_cores(core_count, model_count)


def choose_figure_threads(study_count: int, core_count: int | None) -> int:
    """Return the threads for the figures of one of `study_count` studies on `core_count` cores.

    On a cluster, where `core_count` is None, the job gets one thread: more would save seconds,
    which is less than the time that it would wait for them in the queue.
    """
    if not core_count:
        return 1
    return _split_cores(core_count, study_count)


def choose_selection_threads(shape: TableShape) -> int:
    """Return the threads for the selection on a table of `shape`."""
    return MAX_THREAD_COUNT if shape.row_count > MAX_SERIAL_SELECTION_ROWS else 1


def _split_cores(core_count: int, job_count: int) -> int:
    """Return the share of `core_count` for each of `job_count` jobs, within the thread limits."""
    return min(max(core_count // job_count, 1), MAX_THREAD_COUNT)


def estimate_memory_mb(rule: str, shape: TableShape, has_group_terms: bool) -> int:
    """Estimate the peak memory of a job of `rule` on a table of `shape`, in megabytes.

    With `has_group_terms`, the estimate includes the draws of the effects of many groups.
    """
    memory_mb = BASE_MEMORY_MB + MEMORY_MB_BY_RULE[rule].evaluate_for(shape)
    if rule == "kulprit":
        memory_mb += KULPRIT_MB_PER_ROW * min(shape.row_count, KULPRIT_MAX_ROWS)
    if has_group_terms and rule not in RULES_WITHOUT_DRAWS:
        memory_mb += min(GROUP_EFFECTS_MB_PER_ROW * shape.row_count, MAX_GROUP_EFFECTS_MB)
    return int(memory_mb)


def estimate_runtime_minutes(rule: str, shape: TableShape) -> int:
    """Estimate an upper bound on the minutes that a job of `rule` takes on a table of `shape`."""
    return int(RUNTIME_MINUTES_BY_RULE.get(rule, DEFAULT_RUNTIME_MINUTES).evaluate_for(shape))
