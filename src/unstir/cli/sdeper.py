"""`runDeconvolution` and `runImputation`: SDePER's commands, translated onto the library."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from scipy import sparse

from unstir.cli import exit_on_error
from unstir.cli.job import Job, running
from unstir.cli.sdeper_flags import deconvolution_parser, imputation_parser
from unstir.errors import InputError
from unstir.io.output import write_table
from unstir.io.tables import TableOptions, read_table
from unstir.results import stage
from unstir.spatial import Deconvolution, impute, read_slide
from unstir.spatial.api import read_inputs
from unstir.spatial.data.settings import Settings
from unstir.spatial.sdeper.estimator import estimate, with_cvae_settled
from unstir.spatial.sdeper.options import FIELDS, Options

log = logging.getLogger(__name__)

_PROPORTIONS = "celltype_proportions.csv"
_OF_IMPUTATION = ("diameter", "impute_diameter", "hole_min_spots", "preserve_shape")


def run_deconvolution(arguments: list[str] | None = None) -> None:
    parser = deconvolution_parser()
    flags = parser.parse_args(arguments)
    imputed = _imputed_files(flags, "") if flags.use_imputation else {}
    with exit_on_error(), _running(flags, [_PROPORTIONS, *sum(imputed.values(), ())]) as run:
        if flags.use_imputation and flags.loc is None:
            raise InputError("Imputation needs the spots' positions; give them with -l.")
        idle = [name for name in _OF_IMPUTATION if vars(flags)[name] != parser.get_default(name)]
        if idle and not flags.use_imputation:
            log.warning("Without effect, as use_imputation is false: %s.", ", ".join(idle))
        result = _deconvolve(flags)
        table = result.proportions.rename_axis(None)
        write_table(table, run.folder.file(_PROPORTIONS))
        _impute(table, flags, imputed, run)
        if flags.diagnosis:
            with stage("report"):
                result.report().write(run.folder.file("diagnosis.html"), run.record.warnings)
        run.publish_files(result.chosen)


def run_imputation(arguments: list[str] | None = None) -> None:
    flags = imputation_parser().parse_args(arguments)
    imputed = _imputed_files(flags, ".gz")
    with exit_on_error(), _running(flags, [*sum(imputed.values(), ())]) as run:
        _impute(flags.prop, flags, imputed, run)
        run.publish_files({})


@contextmanager
def _running(flags: Namespace, writes: list[str]) -> Iterator[Job]:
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
        yield run


def _deconvolve(flags: Namespace) -> Deconvolution:
    if (flags.ref is None) != (flags.ref_anno is None) or not (flags.ref or flags.marker):
        raise InputError("Give a reference with both -r and -c, or profiles with -m.")
    seed = Settings(seed=flags.seed).seed
    options = Options(**{name: vars(flags)[name] for name in FIELDS})
    options = with_cvae_settled(options, has_cells=flags.ref is not None)
    given, genes = (flags.ref, flags.ref_anno), None
    with stage("read"):
        if flags.marker and options.use_cvae:  # there are more genes than types, however it lies
            axes = read_table(flags.marker, expects_header=True).numbers.axes
            genes = list(max(axes[::-1], key=len))
        elif flags.marker:
            if flags.ref:
                log.warning("Without effect, as -m gives the profiles and the CVAE is off: -r, -c.")
            given = flags.marker, None
        samples, counts, spots, reference = read_inputs(
            flags.query, *given, coordinates=flags.loc, adjacency=flags.adjacency, **_table(flags)
        )
    if spots.adjacency is None:  # SDePER never finds neighbours from positions
        spots = replace(spots, adjacency=sparse.csr_array((len(spots.names),) * 2))
    assert reference is not None
    with stage("fit"):
        return replace(estimate(counts, spots, reference, options, genes, seed), samples=samples)


def _table(flags: Namespace) -> Any:
    given = {name: vars(flags)[name] for name in TableOptions.__annotations__}
    return {name: value for name, value in given.items() if value is not None}


def _imputed_files(flags: Namespace, compression: str) -> dict[int, tuple[str, ...]]:
    endings = "loc.csv", "celltype_prop.csv", f"gene_norm_exp.csv{compression}"
    return {
        size: tuple(f"impute_diameter_{size}_spot_{ending}" for ending in endings)
        for size in flags.impute_diameter
    }


def _append(rows: Any, path: Path) -> None:
    """All genes of a whole Visium slide on the finest grid would not fit in memory."""
    write_table(rows, path, append=path.exists())


def _impute(
    proportions: Any, flags: Namespace, files: dict[int, tuple[str, ...]], run: Job
) -> None:
    if files and flags.preserve_shape:
        log.warning("Without effect, as the grid always reaches past the edge: preserve_shape.")
    slide = read_slide(flags.query, **_table(flags)) if files and _table(flags) else flags.query
    for size, names in files.items():
        with stage(f"impute {size}"):
            result = impute(
                proportions,
                slide,
                coordinates=flags.loc,
                factor=flags.diameter / size,
                fill_holes=flags.hole_min_spots,
                on_expression=partial(_append, path=run.folder.file(names[2])),
            )
            places = result.points.rename(columns={"piece": "contour_idx"})
            write_table(places, run.folder.file(names[0]))
            write_table(result.proportions, run.folder.file(names[1]))
        if flags.diagnosis:
            from unstir.spatial.output.map_reports import imputation_page  # matplotlib is slow

            page = imputation_page(result, flags.query.name)
            page.write(
                run.folder.file(f"impute_diameter_{size}_diagnosis.html"), run.record.warnings
            )
