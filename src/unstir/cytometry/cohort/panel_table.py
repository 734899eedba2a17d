"""A panel as the user writes it: what each channel measures, and what that is for."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from unstir.cytometry.reading.channels import spelling
from unstir.errors import InputError, listing
from unstir.io.tables import read_cells

_HEADINGS = {  # ours, and CATALYST's
    "channel": ("channel", "fcscolname"),
    "marker": ("marker", "antigen"),
    "role": ("role", "markerclass"),
}
_ROLES = ("type", "state", "viability")
_IDLE = ("none", "", "na", "other", "ignore", "barcode", "dna", "bead", "scatter", "time")


class PanelTable(NamedTuple):
    """`names` holds the type markers' and then the state markers' names, by channel."""

    names: dict[str, str]
    n_types: int
    viability: str


def read_panel(panel: pd.DataFrame | str | Path) -> PanelTable:
    if isinstance(panel, pd.DataFrame):
        where, table = "The panel", panel.reset_index(drop=panel.index.name is None)
        table = table.astype("string").fillna("")
    else:
        where, table = str(panel), read_cells(Path(panel))
    headings = [spelling(str(name)) for name in table.columns]
    columns = {
        ours: table.iloc[:, headings.index(name)].str.strip()
        for ours, names in _HEADINGS.items()
        for name in reversed(names)
        if name in headings
    }
    if "role" not in columns or len(columns) < 2:
        raise InputError(
            f"{where} needs the columns channel, marker and role (or fcs_colname, antigen and "
            f"marker_class); it has {listing(table.columns, 8)}."
        )
    roles = columns.pop("role").str.casefold()
    first, last = (pd.DataFrame(columns).iloc[:, j] for j in (0, -1))
    channels, markers = first.where(first != "", last), last.where(last != "", first)
    if len(unknown := roles[~roles.isin([*_ROLES, *_IDLE])]):
        raise InputError(
            f"{where} has the role {listing(unknown.unique())}; "
            "write type, state, viability or none."
        )
    types, states, dyes = (list(roles.index[roles == role]) for role in _ROLES)
    if not types or dyes[1:]:
        raise InputError(f"{where} needs a marker of the role type, and at most one for viability.")
    for names in (channels[types + states + dyes], markers[types + states]):
        if names.duplicated().any():
            raise InputError(f"{where} lists {listing(names[names.duplicated()])} twice.")
    names = dict(zip(channels[types + states], markers[types + states], strict=True))
    return PanelTable(names, len(types), channels[dyes[0]] if dyes else "")
