"""The step of the rule `fetch`: a data file that is pinned by its SHA-256."""

from pathlib import Path

from r2flow.pipeline.job import Job
from r2flow.readers.download import fetch_file
from r2flow.storage import paths
from r2flow.utils.files import FileContents


def generate_files(job: Job) -> FileContents:
    """Fetch the download named `job.item`, and return an empty iterator.

    The file is not listed in a manifest, so it is never deleted and can save a later download.
    """
    download = job.plan.downloads[job.item]
    target_path = paths.DOWNLOAD_DIRECTORY / job.item
    manual_copy_path = Path("data", job.item)
    fetch_file(download.url, download.sha256, target_path, job.plan.mirrors, manual_copy_path)
    return iter(())
