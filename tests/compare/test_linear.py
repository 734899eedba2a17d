import json
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from unstir.compare.linear import false_discovery_rates, fit, moderate


def test_the_moderated_test_is_limmas():
    example = json.loads(Path(__file__).with_name("limma_example.json").read_text())
    given = {name: np.array(x, float) for name, x in example.items() if name != "made_with"}
    groups, blocks = np.tile(np.arange(3), 4), np.repeat(np.arange(4), 3)
    columns = np.column_stack([groups == 1, groups == 2, given["age"]]).astype(float)
    found = fit(given["values"], given["weights"], columns, blocks)
    variance, freedom, prior_freedom = moderate(found.squares, found.freedom)
    effect = found.coefficients[:, :2]
    t = effect / np.sqrt(variance[:, None] * found.unscaled[:, :2])
    p = 2 * stats.t.sf(np.abs(t), freedom[:, None])
    q = np.column_stack([false_discovery_rates(column) for column in p.T])
    assert np.isnan(given["p"]).sum() == 1  # a feature that one group lacks
    for name, value in {
        "prior_freedom": prior_freedom,
        "effect": effect,
        "t": t,
        "p": p,
        "q": q,
    }.items():
        np.testing.assert_allclose(value, given[name], 1e-6, err_msg=name)


@pytest.mark.parametrize("seed", range(3))
def test_blocks_by_centring_equal_a_column_for_each(seed):
    rng = np.random.default_rng(seed)
    blocks, columns = rng.integers(0, 4, 30), rng.normal(size=(30, 2)) * [1, 1e6]
    values, weights = rng.normal(size=(1, 30)), rng.random((1, 30))
    found = fit(values, weights, columns, blocks)
    design = np.hstack([columns, np.eye(4)[blocks]])
    plain = sm.WLS(values[0], design, weights[0]).fit()
    np.testing.assert_allclose(found.coefficients[0], plain.params[:2], 1e-6)
    np.testing.assert_allclose(
        found.unscaled[0] * found.squares / found.freedom, plain.bse[:2] ** 2, 1e-6
    )
    gram = design.T @ (weights[0, :, None] * design)
    assert found.log_determinant[0] == pytest.approx(np.linalg.slogdet(gram)[1])


def test_alike_variances_are_pooled_and_a_lone_one_is_kept():
    pooled = moderate(np.array([3.9, 4.0, 4.1]), np.full(3, 4))
    np.testing.assert_allclose([pooled.variance, pooled.freedom], [[1] * 3, [12] * 3])
    alone = moderate(np.array([8.0]), np.array([4]))
    assert (alone.variance, alone.freedom) == (2, 4)
