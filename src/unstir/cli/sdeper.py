"""`runDeconvolution` and `runImputation`: SDePER's commands, translated onto the library."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unstir.cli import exit_on_error
from unstir.cli.sdeper_flags import deconvolution_parser, imputation_parser, without_effect
from unstir.errors import InputError, has_extra

if TYPE_CHECKING:
    from unstir.cli.job import Job
    from unstir.spatial import Deconvolution

log = logging.getLogger(__name__)

_PROPORTIONS = "celltype_proportions.csv"


def run_deconvolution(arguments: list[str] | None = None) -> None:
    flags = deconvolution_parser().parse_args(arguments)
    imputed = _imputed_files(flags, "") if flags.use_imputation else {}
    with exit_on_error(), _running(flags, [_PROPORTIONS, *sum(imputed.values(), ())]) as run:
        from unstir.io.output import write_table
        from unstir.spatial.output.report import deconvolution_page

        if flags.use_imputation and flags.loc is None:
            raise InputError("Imputation needs the spots' positions; give them with -l.")
        with run.stage("fit"):
            result = _deconvolve(flags)
        run.chosen |= result.chosen
        table = result.proportions
        large = table.ge(flags.threshold)
        table = table * (large | ~large.any(axis=1).to_numpy()[:, None])
        table = table.div(table.sum(axis=1, min_count=1), axis=0).rename_axis(None)
        write_table(table, run.folder.file(_PROPORTIONS))
        _impute(table, flags, imputed, run)
        page = deconvolution_page(result, flags.query.name) if flags.diagnosis else None
        run.finish(page, "diagnosis.html")


def run_imputation(arguments: list[str] | None = None) -> None:
    flags = imputation_parser().parse_args(arguments)
    imputed = _imputed_files(flags, ".gz")
    with exit_on_error(), _running(flags, [*sum(imputed.values(), ())]) as run:
        _impute(flags.prop, flags, imputed, run)
        run.finish(None)


@contextmanager
def _running(flags: Namespace, writes: list[str]) -> Iterator["Job"]:
    from unstir.cli.job import running

    given = {name: value for name, value in vars(flags).items() if value is not None}
    inputs = {name: value for name, value in given.items() if isinstance(value, Path)}
    with running(
        "sdeper",
        Path(),
        writes=writes,
        inputs=inputs,
        settings={name: value for name, value in given.items() if name not in inputs},
        threads=flags.n_cores,
        quiet=not flags.verbose,
        is_shared=True,
    ) as run:
        if ignored := without_effect(flags):
            log.warning("These flags have no counterpart, and no effect: %s.", ", ".join(ignored))
        yield run


def _deconvolve(flags: Namespace) -> "Deconvolution":
    from dataclasses import replace

    from unstir.io.tables import read_table
    from unstir.spatial.api import fit_slide, read_inputs
    from unstir.spatial.data.settings import STRONGEST_SMOOTHING, Settings

    if (flags.ref is None) != (flags.ref_anno is None) or not (flags.ref or flags.marker):
        raise InputError("Give a reference with both -r and -c, or profiles with -m.")
    uses_cvae = bool(flags.use_cvae and flags.ref)
    if uses_cvae and not has_extra("cvae"):
        log.warning("The extra 'cvae' is not installed, so the default correction is used.")
        uses_cvae = False
    genes = None
    if flags.ref and flags.marker:  # there are more genes than types, whichever way the table lies
        genes = list(max(read_table(flags.marker, expects_header=True).numbers.axes[::-1], key=len))
    settings = Settings(
        genes=genes,
        platform="cvae" if uses_cvae else "auto",
        selection=0.0 if flags.lambda_r == 0 else None,
        seed=flags.seed,
    )
    given = flags.query, flags.ref or flags.marker, flags.ref_anno
    _, counts, spots, cells = read_inputs(*given, coordinates=flags.loc, adjacency=flags.adjacency)
    graph = spots.adjacency
    if graph is None or not graph.nnz:
        settings = replace(settings, smoothing=0.0)
    elif flags.lambda_g is not None:  # ours is for a spot's edges together, not for each
        degrees = graph.sum(axis=1)
        strength = flags.lambda_g * float(degrees[degrees > 0].mean())
        settings = replace(settings, smoothing=min(strength, STRONGEST_SMOOTHING))
    return fit_slide(counts, spots, cells, settings)


def _imputed_files(flags: Namespace, compression: str) -> dict[int, tuple[str, ...]]:
    endings = "loc.csv", "celltype_prop.csv", f"gene_norm_exp.csv{compression}"
    return {
        size: tuple(f"impute_diameter_{size}_spot_{ending}" for ending in endings)
        for size in flags.impute_diameter
    }


def _append(rows: Any, path: Path) -> None:
    """All genes of a whole Visium slide on the finest grid would not fit in memory."""
    from unstir.io.output import write_table

    write_table(rows, path, append=path.exists())


def _impute(
    proportions: Any, flags: Namespace, files: dict[int, tuple[str, ...]], run: "Job"
) -> None:
    from unstir.io.output import write_table
    from unstir.spatial import impute
    from unstir.spatial.output.map_reports import imputation_page

    for size, names in files.items():
        with run.stage(f"impute {size}"):
            result = impute(
                proportions,
                flags.query,
                coordinates=flags.loc,
                factor=flags.diameter / size,
                fill_holes=flags.hole_min_spots,
                on_expression=partial(_append, path=run.folder.file(names[2])),
            )
            places = result.points.rename(columns={"piece": "contour_idx"})
            write_table(places, run.folder.file(names[0]))
            write_table(result.proportions, run.folder.file(names[1]))
        if flags.diagnosis:
            page = imputation_page(result, flags.query.name)
            page.write(
                run.folder.file(f"impute_diameter_{size}_diagnosis.html"), run.record.warnings
            )
