"""SparseGLM beside the cross-validated lasso, logistic regression and, if installed, abess.

python benchmarks/sparse_glm.py [speed] [recovery] [real]
"""

import argparse
import importlib.util
import time
import warnings

import numpy as np
import statsmodels.api as sm
from scipy import signal
from sklearn import datasets, metrics
from sklearn.linear_model import LassoCV, LogisticRegressionCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from unstir import SparseGLM


def wide(seed, correlation, family):
    """1,200 rows and 6,000 predictors, of which 20 are true."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1200, 6000))
    if correlation == "neighbours":
        X = signal.lfilter([0.6], [1, -0.8], X, axis=1)
    else:
        X = (X + rng.normal(size=(1200, 1))) / np.sqrt(2)
    true = rng.choice(6000, 20, replace=False)
    linked = X[:, true] @ (rng.choice([-1, 1], 20) * rng.uniform(0.4, 1, 20))
    if family == "gaussian":
        return X, rng.normal(linked, 1.5), true
    return X, (linked + rng.logistic(size=1200) > 0).astype(int), true


def speed():
    cases = ("neighbours", "gaussian"), ("all", "gaussian"), ("neighbours", "binomial")
    for seed, (correlation, family) in enumerate(cases):
        X, y, true = wide(seed, correlation, family)
        models = {"unstir": SparseGLM(family)}
        if importlib.util.find_spec("abess"):
            from abess import LinearRegression, LogisticRegression

            models["abess"] = LinearRegression() if family == "gaussian" else LogisticRegression()
        for name, model in models.items():
            model.fit(X[:100, :5], y[:100])  # loads the compiled code
            wall, cpu = time.perf_counter(), time.process_time()
            is_kept = model.fit(X, y).coef_ != 0
            print(
                f"{family}, {correlation} correlated, {name}: {time.perf_counter() - wall:.2f} s "
                f"({time.process_time() - cpu:.2f} s of CPU), "
                f"{is_kept[true].sum()} true among {is_kept.sum()}"
            )


def recovery():
    for model in SparseGLM(), LassoCV():
        kept = []
        for seed in range(100, 130):
            rng = np.random.default_rng(seed)
            X = rng.normal(size=(60, 200))
            y = X[:, :8] @ rng.choice([-2, 2], 8) + rng.normal(size=60)
            kept.append(model.fit(X, y).coef_ != 0)
        found, false = np.split(np.array(kept), [8], axis=1)
        print(f"{model}: all 8 in {found.all(1).sum()} of 30, {false.sum(1).mean():.1f} false")


def real():
    votes, fair = sm.datasets.anes96.load_pandas().data, sm.datasets.fair.load_pandas().data
    cases = {
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "breast cancer": datasets.load_breast_cancer(return_X_y=True),
        "anes96": (votes.drop(columns="vote").to_numpy(), votes["vote"].to_numpy()),
        "fair": (fair.drop(columns="affairs").to_numpy(), 1 * (fair["affairs"].to_numpy() > 0)),
    }
    for name, (X, y) in cases.items():
        is_binary = y.max() == 1
        peer = LogisticRegressionCV(scoring="neg_log_loss") if is_binary else LassoCV()
        for model in SparseGLM("binomial" if is_binary else "gaussian"), peer:
            scores = []
            for train, test in KFold(5, shuffle=True, random_state=0).split(X):
                fit = make_pipeline(StandardScaler(), model).fit(X[train], y[train])
                if is_binary:
                    error = metrics.log_loss(y[test], fit.predict_proba(X[test]))
                else:
                    error = metrics.root_mean_squared_error(y[test], fit.predict(X[test]))
                scores.append((error, np.count_nonzero(model.coef_)))
            error, size = np.mean(scores, axis=0)
            print(f"{name}, {type(model).__name__}: {error:.3f} with {size:.1f} predictors")


def main():
    suites = {"speed": speed, "recovery": recovery, "real": real}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", default=list(suites))
    warnings.simplefilter("ignore")
    for name in parser.parse_args().suites:
        suites[name]()


if __name__ == "__main__":
    main()
