"""The table of a SpatialData object or store, placed by the shapes that it annotates."""

import logging
from collections.abc import Collection
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unstir.engine.arrays import Array
from unstir.errors import InputError, listing
from unstir.io.files import read_bytes, reading, visible_files
from unstir.spatial.reading.formats.tenx import USUAL_BIN, centres

log = logging.getLogger(__name__)


def is_zarr(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("zarr.json", ".zgroup"))


def table_in(source: Any) -> Any:
    """The AnnData of a SpatialData object, or the folder of a store's; else `source` itself."""
    if isinstance(source, Path):
        for folder in (source / "tables", source / "table"):  # the second is of early versions
            if folder.is_dir() and is_zarr(source):
                names = [table.name for table in visible_files(folder) if table.is_dir()]
                return folder / _only(names, str(source), f"{folder}/NAME")
    elif hasattr(source, "tables") and hasattr(source, "shapes"):
        return source.tables[_only([*source.tables], "The SpatialData", "its tables[NAME]")]
    return source


def _only(names: Collection[str], owner: str, spelling: str) -> str:
    if USUAL_BIN in names:
        log.info("Reading the table %r.", USUAL_BIN)
        return USUAL_BIN
    if len(names) != 1:
        raise InputError(
            f"{owner} has the tables {listing(names, 12) or '(none)'}; give {spelling}."
        )
    return next(iter(names))


def shape_centres(table: Any, owner: Any) -> Array | None:
    """For a table without `obsm["spatial"]`. `owner` is its SpatialData, or its own folder."""
    about = table.uns.get("spatialdata_attrs", {})
    keys = [about.get("region_key"), about.get("instance_key")]
    if "spatial" in table.obsm or not all(key in table.obs for key in keys):
        return None
    points, instances = np.full((len(table.obs), 2), np.nan), table.obs[keys[1]].astype(str)
    for region, rows in table.obs.groupby(keys[0], observed=True).indices.items():
        if (shapes := _shapes(owner, str(region))) is not None:
            known = pd.DataFrame(centres(shapes.to_numpy()), shapes.index.astype(str))
            points[rows] = known[~known.index.duplicated()].reindex(instances.iloc[rows])
    if np.isnan(points).all():
        log.warning("The table has no obsm['spatial'] and annotates no shapes; give --coords.")
        return None
    return points


def _shapes(owner: Any, region: str) -> pd.Series | None:
    import shapely

    if not isinstance(owner, Path):
        shapes = getattr(owner, "shapes", {})
        return shapes[region].geometry if region in shapes else None
    for folder in visible_files(owner.absolute().parent.parent / "shapes"):
        if folder.name == region and (path := folder / "shapes.parquet").exists():
            with reading(path, "GeoParquet"):
                stored = pd.read_parquet(BytesIO(read_bytes(path)))["geometry"]
                return pd.Series(shapely.from_wkb(stored.to_numpy()), stored.index)
    return None
