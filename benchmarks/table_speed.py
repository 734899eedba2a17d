"""Time the table reader beside pandas and Arrow, on long, wide and German tables."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

from unstir.io.output import write_table
from unstir.io.tables import read_table


def write_tables(folder):
    rng = np.random.default_rng(0)
    events = pd.DataFrame(rng.gamma(2, 3, (300_000, 20)).round(4)).add_prefix("CD")
    counts = pd.DataFrame(rng.poisson(1, (300, 20_000))).add_prefix("g").rename("s{}".format)
    write_table(events, folder / "long.csv", index=False)
    write_table(counts, folder / "wide.csv")
    text = (folder / "long.csv").read_text()
    (folder / "german.csv").write_text(text.replace(",", ";").replace(".", ","))
    events.to_parquet(folder / "long.parquet")
    counts.iloc[:, :5000].to_parquet(folder / "wide.parquet")


def readers(path):
    if path.suffix == ".parquet":
        return {"unstir": read_table, "pandas": lambda path: pd.read_parquet(path).to_numpy()}
    sep, mark = ";," if path.stem == "german" else ",."
    parsing = pyarrow.csv.ParseOptions(delimiter=sep)
    marks = pyarrow.csv.ConvertOptions(decimal_point=mark)
    return {
        "unstir": read_table,
        "pandas": lambda path: pd.read_csv(path, sep=sep, decimal=mark),
        "arrow": lambda path: pyarrow.csv.read_csv(path, None, parsing, marks).to_pandas(),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_tables(Path(name))
        for path in sorted(Path(name).iterdir()):
            for reader, read in readers(path).items():
                start = time.perf_counter()
                read(path)
                print(f"{path.name:14}{reader:8}{time.perf_counter() - start:6.2f} s")
