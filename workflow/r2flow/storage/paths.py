"""The paths of a project's outputs, relative to the working directory."""

from pathlib import Path

RESULTS_DIRECTORY = Path("results")
FIGURES_DIRECTORY = Path("figures")
LOGS_DIRECTORY = Path("logs")
DOWNLOAD_DIRECTORY = Path("data/fetched")
INDEX_PATH = RESULTS_DIRECTORY / "index.html"
REPRODUCTION_PATH = RESULTS_DIRECTORY / "reproduction.csv"
# The subdirectory of a results directory that holds the manifests of its jobs.
MANIFEST_DIRECTORY_NAME = ".made"
# Tables that only later stages read, and that are too long for CSV.
INTERNAL_TABLES = ("r2_draws", "checks", "curves", "scored", "new_scored", "selection/scored")


def get_design_directory(study_name: str, design_index: int) -> Path:
    """Return the directory of a study's design. Its name is the zero-based `design_index` + 1."""
    return RESULTS_DIRECTORY / study_name / "designs" / str(design_index + 1)


def get_fit_path(study_name: str, model_name: str) -> Path:
    """Return the netCDF file of the fit of the model `model_name` in the study `study_name`."""
    return RESULTS_DIRECTORY / study_name / "fits" / f"{model_name}.nc"


def get_table_path(study_name: str, table_name: str) -> Path:
    """Return the file of a study's table: Parquet if `table_name` is internal, otherwise CSV."""
    extension = "parquet" if table_name in INTERNAL_TABLES else "csv"
    return RESULTS_DIRECTORY / study_name / f"{table_name}.{extension}"


def get_report_path(study_name: str) -> Path:
    """Return the HTML report of the study `study_name`."""
    return RESULTS_DIRECTORY / study_name / "report.html"


def get_captions_path(study_name: str) -> Path:
    """Return the JSON file that maps the figures of the study `study_name` to their captions."""
    return FIGURES_DIRECTORY / study_name / "captions.json"


def get_gallery_directory(study_name: str) -> Path:
    """Return the directory with copies of the PNGs of `study_name`, for `snakemake --report`.

    Snakemake deletes an output directory with all its contents, so the directory of the figures
    themselves, where users may keep files, cannot be an output.
    """
    return RESULTS_DIRECTORY / study_name / MANIFEST_DIRECTORY_NAME / "figures"
