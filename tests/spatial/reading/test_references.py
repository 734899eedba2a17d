"""What a reference says of its cells beside their counts."""

import numpy as np
import pandas as pd
import pytest

from unstir import InputError
from unstir.spatial.reading.references import load_reference

DONORS = np.tile(["d1", "d2"], 100)


def test_batches_are_found_beside_the_counts_or_the_labels(reference, tmp_path):
    reference.obs["sample"] = reference.obs["cell_type"]  # sorted cells
    assert load_reference(reference, "cell_type").batches is None
    reference.obs["Donor_ID"], reference.obs["day"] = DONORS, np.tile([1, 1, 2, 2], 50)
    reference.obs[::-1].to_csv(labels := tmp_path / "labels.csv")
    for source, given in ((reference, "cell_type"), (reference.to_df().T, labels)):
        assert list(load_reference(source, given).batches) == list(DONORS)
        assert list(load_reference(source, given, batches="day").batches[1:3]) == ["1", "2"]
        assert load_reference(source, given, batches="none").batches is None
    with pytest.raises(InputError, match="'week' is neither a file nor a column"):
        load_reference(reference, "cell_type", batches="week")


def test_groups_come_from_a_column_or_a_table_of_types(reference, tmp_path):
    groups = {"Neuron A": "Neuron", "Neuron B": "Neuron"}
    reference.obs["class"] = reference.obs["cell_type"].astype(str).map(groups)
    pd.Series(groups, name="group").to_csv(path := tmp_path / "groups.csv", index_label="type")
    for given in ("class", groups, path, reference.obs["class"][::-1]):
        assert load_reference(reference, "cell_type", groups=given).groups == groups
    profiles = reference.to_df().groupby(reference.obs["cell_type"], observed=True).mean()
    assert load_reference(profiles.T, None, groups=groups).groups == groups
    with pytest.raises(InputError, match="are in several groups"):
        load_reference(reference, "cell_type", groups=DONORS)
