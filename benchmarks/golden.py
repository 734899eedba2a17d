"""Record every command's outputs on the demos and on real data, or compare two such records.

    python benchmarks/golden.py record DIR [--data ../shared/data] [--only TEXT] [--unstir COMMAND]
    python benchmarks/golden.py compare BEFORE AFTER

Record before and after a change that should leave the answers as they are.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

UNCOMPARED = {"run.json", "report.html"}  # they hold paths and times


def jobs(data: Path, folder: Path) -> Iterator[tuple[str, list]]:
    for workflow in ("spatial", "factor", "gcms", "cytometry"):
        yield f"demo_{workflow}", ["demo", workflow]
    shares, slide = folder / "demo_spatial", folder / "demo_spatial/simulated/slide.h5ad"
    yield "demo_spatial_impute", ["impute", shares]
    yield "demo_spatial_niches", ["niches", shares]
    genes = ["--genes", "gene1,gene2"]
    yield "demo_spatial_expression", ["expression", shares, "--slide", slide, *genes]
    events = folder / "demo_cytometry/simulated/donor1.fcs"
    yield "demo_cytometry_assign", ["assign", folder / "demo_cytometry", events]
    for path in sorted(data.glob("*/*/case.json")):
        case, kind = path.parent, path.parent.parent.name
        if words := command_for(case, kind, json.loads(path.read_text())):
            yield f"{kind}_{case.name}", words


def command_for(case: Path, kind: str, about: dict) -> list:
    reference = ["--reference", case / "ref_counts.csv.gz", "--labels", case / "ref_labels.csv.gz"]
    markers = ["--markers", ",".join(about["markers"])] if "markers" in about else []
    if kind == "spatial":
        coords = ["--coords", case / "coords.csv.gz"]
        return ["deconvolve", case / "spatial_counts.csv.gz", *reference, *coords]
    if kind == "factor":
        return ["factor", case / "matrix.csv.gz"]
    if kind == "gcms":
        return ["gcms", case / about["run"]]
    if kind == "cytometry":
        return ["cluster", case / about["events"], *markers]
    if kind != "studies":
        return []
    rows = (case / "samples.csv").read_text().splitlines()[1:]
    files = [case / row.split(",")[0] for row in rows]
    return {
        "spatial": ["deconvolve", *files, *reference],
        "gcms": ["gcms", *files],
        "cytometry": ["cluster", *files, *markers],
    }[case.name.split("_")[0]]


def record(folder: Path, data: Path, only: str, unstir: str) -> None:
    for name, words in jobs(data, folder):
        if only in name:
            command = [unstir, *map(str, words), "-o", str(folder / name)]
            done = subprocess.run(command, capture_output=True, text=True)
            print(name, done.stderr.splitlines()[-1] if done.returncode else "ran", flush=True)


def compare(before: Path, after: Path) -> bool:
    """Whether the jobs that both records hold wrote the same bytes. New files may have come."""
    pairs = [
        (file, after / job.name / file.name)
        for job in sorted(before.iterdir())
        if (after / job.name).is_dir()
        for file in sorted(job.iterdir())
        if file.is_file() and file.name not in UNCOMPARED
    ]
    changed = [b for a, b in pairs if not b.exists() or a.read_bytes() != b.read_bytes()]
    print(*changed, f"{len(changed)} of {len(pairs)} files differ", sep="\n")
    return bool(pairs) and not changed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["record", "compare"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", default="", help="a part of the names of the jobs to run")
    parser.add_argument("--unstir", default="unstir", help="the command to record")
    args = parser.parse_args()
    if args.task == "record":
        record(args.folders[0], args.data, args.only, args.unstir)
    else:
        sys.exit(not compare(*args.folders))
