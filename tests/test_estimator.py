import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import dirwrap
from dirwrap.estimator import WrappedClassifier
from tests.one_chunk_length import one_chunk_length  # noqa: F401

NAMES = np.array(["ham", "spam"], object)


def shifted(size, seed):
    """The black box learned that `a` alone decides, and now `b` matters as much."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(size, 2)), columns=["a", "b"], index=rng.permutation(size))
    X["shop"] = rng.choice(["north", "south"], size)
    return X, NAMES[np.int32(4 * (X.a + X.b * (seed > 0)) + rng.logistic(size=size) > 0)]


def black_box(classifier):
    columns = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    return make_pipeline(columns, classifier).fit(*shifted(300, 0))


@parametrize_with_checks([WrappedClassifier(LogisticRegression())])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_a_fitted_classifier_stays_frozen_and_its_promises_hold():
    frozen, (X, y), (new, truth) = (
        black_box(LogisticRegression()),
        shifted(2000, 1),
        shifted(2000, 2),
    )
    weights = frozen[-1].coef_.copy()
    y[:200] = None
    model = clone(WrappedClassifier(frozen, max_risk=0.1, sets=0.97, per="shop")).fit(X, y)
    np.testing.assert_array_equal(model.estimator_[-1].coef_, weights)
    assert model.score(new, truth) > frozen.score(new, truth) + 0.1
    accepted = ~model.rejected(new)
    assert accepted.mean() > 0.7
    assert (model.predict(new) != truth)[accepted].mean() < 0.1
    assert model.predict_set(new)[np.arange(2000), np.int32(truth == "spam")].mean() > 0.97
    assert set(model.wrapper_.promise.thresholds) == {"north", "south"}


def test_a_classifier_without_probabilities_decides_by_costs():
    (X, y), (new, _) = shifted(2000, 1), shifted(2000, 2)
    model = WrappedClassifier(black_box(LinearSVC()), costs=[[0, 9], [1, 0]]).fit(X, y)
    np.testing.assert_array_equal(
        model.predict(new) == "spam", model.predict_proba(new)[:, 1] > 0.1
    )
    assert not hasattr(model, "rejected")


def test_what_cannot_be_certified_is_an_error():
    with pytest.raises(dirwrap.CertificationError, match="label more rows"):
        WrappedClassifier(black_box(LinearSVC()), features="drop", max_risk=0.001).fit(
            *shifted(2000, 1)
        )


def test_nothing_else_imports_scikit_learn():
    code = "import sys; from dirwrap import *; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
