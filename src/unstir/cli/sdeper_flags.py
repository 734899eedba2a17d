"""SDePER's command lines, flag for flag."""

import argparse
import math
import sys
from pathlib import Path

from unstir import __version__

# Each of these belongs to a step that unstir does in another way, or tunes by itself.
_NO_COUNTERPART = """
    n_marker_per_cmp use_fdr p_val_cutoff fc_cutoff pct1_cutoff pct2_cutoff sortby_fc filter_cell
    filter_gene n_hv_gene n_pseudo_spot pseudo_spot_min_cell pseudo_spot_max_cell seq_depth_scaler
    cvae_input_scaler cvae_init_lr num_hidden_layer use_batch_norm cvae_train_epoch
    use_spatial_pseudo redo_de lambda_r_range_min lambda_r_range_max lambda_r_range_k
    lambda_g_range_min lambda_g_range_max lambda_g_range_k
"""


def _switch(parser: argparse.ArgumentParser, flag: str, default: bool | None, about: str) -> None:
    def boolean(text: str) -> bool | None:
        if text.lower() not in ("true", "false"):
            sys.stderr.write(f"Warning: {flag} {text} is not true or false; the default holds.\n")
        return {"true": True, "false": False}.get(text.lower(), default)

    parser.add_argument(flag, type=boolean, default=default, metavar="true|false", help=about)


def number_or_none(text: str) -> float | None:
    if text.lower() == "none":
        return None
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"must be 0 or more, not {text}")
    return float(text)


def positive_number(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be positive, not {text}")
    return float(text)


def proportion(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"must lie between 0 and 1, not {text}")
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
    add("--preserve_shape", help=argparse.SUPPRESS)
    _switch(parser, "--diagnosis", False, "write a report")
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
    add("-m", "--marker", type=Path, help="types x genes profiles; with -r, just the genes to use")
    add("-a", "--adjacency", type=Path, help="spots x spots; without it, no smoothing")
    add("-n", "--n_cores", type=int, help="threads; by default all")
    add("--threshold", type=proportion, default=0, help="smaller proportions become 0")
    add("--lambda_r", type=number_or_none, help="0 turns selection off")
    add("--lambda_g", type=number_or_none, help="strength of smoothing; by default chosen")
    add("--seed", type=int, default=383)
    _switch(parser, "--use_cvae", None, "correct the platform effect with the CVAE")
    _switch(parser, "--use_imputation", False, "impute too; needs -l")
    _switch(parser, "--verbose", True, "say what is being done")
    for name in _NO_COUNTERPART.split():
        add(f"--{name}", help=argparse.SUPPRESS)
    return parser


def without_effect(flags: argparse.Namespace) -> list[str]:
    given = [name for name in (*_NO_COUNTERPART.split(), "preserve_shape") if vars(flags).get(name)]
    if vars(flags).get("lambda_r"):  # a lasso's strength has no counterpart, except for zero
        given.append("lambda_r")
    return [f"--{name}" for name in given]
