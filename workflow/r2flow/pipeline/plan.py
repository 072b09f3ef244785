"""A validated config whose data files have been located."""

import os
from collections.abc import Sequence
from pathlib import Path

from r2flow.config.schema import (
    Config,
    DownloadSource,
    ModelDataOptions,
    SimulatedSource,
    StudyOptions,
)
from r2flow.storage import paths
from r2flow.utils.errors import InputError, suggest_name

OUTPUT_DIRECTORIES = (
    paths.RESULTS_DIRECTORY,
    paths.FIGURES_DIRECTORY,
    paths.LOGS_DIRECTORY,
    paths.DOWNLOAD_DIRECTORY,
)


class Plan:
    """The studies of a config, with each table given by the path from which a job reads it.

    Attributes
    ----------
    seed
        The seed of the config.
    studies
        The studies, by name.
    published_studies
        The studies that are compared with a publication.
    downloads
        The files to fetch, by file name.
    mirrors
        The directories that may hold a copy of a download.
    """

    def __init__(self, config: Config, base_directories: Sequence[str | Path]) -> None:
        """Locate the files of `config`, trying a relative path in `base_directories` in order."""
        absolute_directories = (Path(directory).absolute() for directory in base_directories)
        self._base_directories = list(dict.fromkeys(absolute_directories))
        self.seed = config.seed
        self.mirrors = [
            directory / mirror for mirror in config.mirrors for directory in self._base_directories
        ]
        self.downloads: dict[str, DownloadSource] = {}
        self.studies = {study.name: self._resolve_study(study) for study in config.studies}
        self.published_studies = [study for study in self.studies.values() if study.published]

    def get_sources(self, study_name: str) -> list[str | SimulatedSource]:
        """Return the path or the simulation of each training table of the study `study_name`."""
        return [
            source
            for options in self.studies[study_name].distinct_data_options
            for source in options.data or ()
            if not isinstance(source, DownloadSource)  # each was replaced by its path
        ]

    def get_download_names(self, study_name: str) -> list[str]:
        """Return the file names of the downloads that the study `study_name` reads."""
        sources = self.get_sources(study_name)
        return [name for name in self.downloads if str(paths.DOWNLOAD_DIRECTORY / name) in sources]

    def get_credits(self, study_name: str) -> list[str]:
        """Return a line that credits each download of the study `study_name`."""
        return [
            f"{name}: {self.downloads[name].credit or self.downloads[name].url}"
            for name in self.get_download_names(study_name)
        ]

    def _resolve_study(self, study: StudyOptions) -> StudyOptions:
        """Return a copy of `study` with the path of each of its tables resolved."""
        predict_path = study.predict and self._locate_table(study.predict, study.name)
        models = [self._resolve_data(model, study.name) for model in study.models]
        resolved_study = self._resolve_data(study, study.name)
        return resolved_study.model_copy(update={"models": models, "predict": predict_path})

    def _resolve_data[T: ModelDataOptions](self, options: T, study_name: str) -> T:
        """Return a copy of `options`, from the study `study_name`, with its `data` resolved."""
        if not options.data:
            return options
        sources = [self._resolve_source(source, study_name) for source in options.data]
        return options.model_copy(update={"data": sources})

    def _resolve_source(
        self, source: str | DownloadSource | SimulatedSource, study_name: str
    ) -> str | SimulatedSource:
        """Return the path of `source` unless it is simulated. A download is added to the plan."""
        if isinstance(source, SimulatedSource):
            return source
        if isinstance(source, str):
            return self._locate_table(source, study_name)
        file_name = source.url.rpartition("/")[2]
        registered_download = self.downloads.setdefault(file_name, source)
        if registered_download.sha256 != source.sha256:
            raise InputError(f"Two different downloads are both named {file_name}.")
        return str(paths.DOWNLOAD_DIRECTORY / file_name)

    def _locate_table(self, config_path: str, study_name: str) -> str:
        """Return the file that `config_path` names, relative to the working directory if in it."""
        candidates = [
            Path(os.path.abspath(directory / Path(config_path).expanduser()))
            for directory in self._base_directories
        ]
        path = next(filter(Path.is_file, candidates), None)
        if path is None:
            expected_path = candidates[0]
            sibling_names = (sibling.name for sibling in expected_path.parent.glob("*"))
            hint = suggest_name(expected_path.name, sibling_names)
            raise InputError(f"Study '{study_name}': there is no file {expected_path}.{hint}")
        for output_directory in OUTPUT_DIRECTORIES:
            if path.resolve().is_relative_to(output_directory.resolve()):
                raise InputError(
                    f"Study '{study_name}': {config_path} is inside {output_directory}/, "
                    "which runs overwrite. Move it elsewhere."
                )
        if path.is_relative_to(Path.cwd()):
            return str(path.relative_to(Path.cwd()))
        return str(path)
