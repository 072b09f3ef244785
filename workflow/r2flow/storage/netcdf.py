"""The conversion between a DataTree and a netCDF file."""

from pathlib import Path

import xarray as xr


def serialize_tree(tree: xr.DataTree) -> memoryview:
    """Serialize `tree` in memory, because HDF5 crashes the process when a write to disk fails.

    Each numeric array gets HDF5's checksum, so that reading damaged values raises an error.
    """
    encoding = {
        node.path: {
            name: {"fletcher32": True, "chunksizes": _get_chunk_shape(variable.shape)}
            for name, variable in node.data_vars.items()
            if variable.ndim and variable.size and variable.dtype.kind in "biuf"
        }
        for node in tree.subtree
    }
    return tree.to_netcdf(engine="h5netcdf", encoding=encoding)


def load_tree(path: Path) -> xr.DataTree:
    """Load the whole netCDF file at `path` into memory."""
    return xr.load_datatree(path, engine="h5netcdf")


def _get_chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return HDF5 chunks of one chain or refit each, which tile `shape` without padding."""
    return shape if len(shape) == 1 else (1, *shape[1:])
