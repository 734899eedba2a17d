import inspect
import json
import logging
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import unstir
from unstir.errors import InputError
from unstir.io.samples import Samples
from unstir.report.page import Page
from unstir.results import BySample, Result, read_by_sample, recorded, stage, table_writer

SHARES = pd.DataFrame([[0.25, 0.75], [1.0, 0.0]], ["007", "=b"], ["1", "Total"])
ROWS = pd.MultiIndex.from_product([SHARES.index, SHARES.columns])
FEATURES = pd.DataFrame({"CD3": [1.5, np.nan, 2.0, 3.0]}, ROWS)


@dataclass
class Toy(Result):
    command = "toy"
    samples: Samples
    chosen: dict

    def files(self):
        return {"parts.csv": table_writer(SHARES)}

    def by_sample(self):
        return BySample(SHARES, "share", pd.Series([10, 20], SHARES.index), FEATURES)

    def report(self):
        return Page("A toy")


@recorded
def analyse(source, size=3):
    with stage("fit"):
        logging.getLogger("unstir.toy").warning("Mind the %s.", "gap")
    return Toy(Samples.of({"007": source, "=b": object()}), {"rank": 2})


def test_a_result_writes_its_record_and_reads_back_by_sample(tmp_path):
    (source := tmp_path / "in.csv").touch()
    result = analyse(str(source))
    assert result.warnings == ["Mind the gap."]
    result.write(tmp_path / "out")
    record = json.loads((tmp_path / "out/run.json").read_text())
    assert (record["inputs"], record["settings"]) == ({"source": str(source)}, {"size": 3})
    assert set(record["seconds"]) == {"fit", "write", "report"}
    assert "Mind the gap." in (tmp_path / "out/report.html").read_text()
    samples, amounts = read_by_sample(tmp_path / "out")
    assert samples.sources == {"007": source, "=b": None}
    assert (amounts.unit, amounts.totals.to_dict()) == ("share", {"007": 10, "=b": 20})
    pd.testing.assert_frame_equal(amounts.abundance, SHARES, check_names=False)
    pd.testing.assert_frame_equal(amounts.features, FEATURES, check_names=False)


def test_a_result_does_not_replace_its_input(tmp_path):
    (tmp_path / "in.csv").touch()
    analyse(tmp_path / "in.csv").write(tmp_path)
    with pytest.raises(InputError, match="is an input"):
        analyse(tmp_path / "parts.csv").write(tmp_path)


def test_warnings_still_show_where_logging_is_not_set_up(run_python):
    code = """
import logging
from unstir.results import Record, recording
with recording(Record()), recording(Record()):
    logging.getLogger("unstir.toy").warning("Once.")
"""
    assert run_python(code).stderr == "Once.\n"


def public_functions():
    for module in ["", *unstir._WORKFLOWS]:
        package = getattr(unstir, module) if module else unstir
        for name in package.__all__:
            if inspect.isfunction(function := getattr(package, name)):
                yield pytest.param(function, id=f"{package.__name__}.{name}")


@pytest.mark.parametrize("function", list(public_functions()))
def test_a_public_function_documents_its_parameters_and_result(function):
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(function), flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    headings = re.findall(r"^[^\s:][^:\n]*", sections.get("Parameters", ""), re.MULTILINE)
    documented = {name for line in headings for name in re.findall(r"\w+", line)}
    signature = inspect.signature(function)
    assert documented == set(signature.parameters)
    if signature.return_annotation not in (None, "None"):
        assert sections.get("Returns") or sections.get("Yields")
