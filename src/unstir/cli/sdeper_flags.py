"""SDePER's command lines, flag for flag."""

import argparse
import math
import sys
from functools import partial
from pathlib import Path
from typing import Any

from unstir import __version__
from unstir.errors import InputError
from unstir.spatial.sdeper.options import FIELDS, is_switch, parsed


def _switch(parser: argparse.ArgumentParser, flag: str, default: bool | None, about: str) -> None:
    def boolean(text: str) -> bool | None:
        if text.lower() not in ("true", "false"):
            sys.stderr.write(f"Warning: {flag} {text} is not true or false; the default holds.\n")
        return {"true": True, "false": False}.get(text.lower(), default)

    parser.add_argument(flag, type=boolean, default=default, metavar="true|false", help=about)


def _setting(name: str, text: str) -> Any:
    try:
        return parsed(name, text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix(f"{name} ")) from None


def positive_number(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be positive, not {text}")
    return float(text)


def whole_numbers(text: str) -> list[int]:
    sizes = [positive_number(part) for part in text.strip(", ").split(",")]
    if any(size % 1 for size in sizes):
        raise argparse.ArgumentTypeError(f"must be whole numbers, not {text}")
    return [int(size) for size in sizes]


def _common(program: str, needs_positions: bool) -> argparse.ArgumentParser:
    about = f"SDePER's {program}, run by unstir. Results go to the working directory."
    parser = argparse.ArgumentParser(program, description=about)
    add = parser.add_argument
    add("-v", "--version", action="version", version=f"unstir {__version__}")
    add("-q", "--query", type=Path, required=True, help="spots x genes, raw counts")
    add("-l", "--loc", type=Path, required=needs_positions, help="spots with columns x and y")
    add("--diameter", type=positive_number, default=200, help="distance between spots")
    add("--impute_diameter", type=whole_numbers, default=[160, 114, 80], help="target distances")
    add("--hole_min_spots", type=int, default=1, help="holes of this many spots are filled")
    _switch(parser, "--preserve_shape", False, "not needed: the grid always covers the edge")
    _switch(parser, "--diagnosis", False, "write a report")
    add = parser.add_argument_group("how to read the table of -q; not SDePER's").add_argument
    add("--header", action=argparse.BooleanOptionalAction, help="its first row names the columns")
    add("--row-names", action=argparse.BooleanOptionalAction, help="its first column, the rows")
    add("--skip-rows", type=int, metavar="N", help="lines above the table")
    add("--ignore", action="append", metavar="A,B", help="headings of columns that are no data")
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    return parser


def imputation_parser() -> argparse.ArgumentParser:
    parser = _common("runImputation", True)
    parser.add_argument("-p", "--prop", type=Path, required=True, help="spots x types")
    parser.set_defaults(n_cores=None, verbose=True)
    return parser


def deconvolution_parser() -> argparse.ArgumentParser:
    parser = _common("runDeconvolution", False)
    add = parser.add_argument
    add("-r", "--ref", type=Path, help="cells x genes, raw counts")
    add("-c", "--ref_anno", type=Path, help="each cell's type")
    add("-m", "--marker", type=Path, help="types x genes profiles; for the CVAE, just its markers")
    add("-a", "--adjacency", type=Path, help="spots x spots; without it, no smoothing")
    add("-n", "--n_cores", type=int, help="threads; by default all")
    add("--seed", type=int, default=383, help="of every random step")
    _switch(parser, "--use_imputation", False, "impute too; needs -l")
    _switch(parser, "--verbose", True, "say what is being done")
    for name, option in FIELDS.items():
        about = option.metadata["about"]
        if option.default is not None:
            about += f" (default: {str(option.default).lower()})"
        if is_switch(name):
            _switch(parser, f"--{name}", option.default, about)  # type: ignore[arg-type]
        else:
            kind = partial(_setting, name)
            add(f"--{name}", type=kind, default=option.default, metavar="NUMBER", help=about)
    return parser
