"""A scikit-learn classifier that wraps an already fitted one. It needs the extra `sklearn`."""

import copy
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
    from sklearn.exceptions import NotFittedError
    from sklearn.utils import (
        _safe_indexing,
        assert_all_finite,
        check_consistent_length,
        check_random_state,
    )
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "dirwrap.estimator needs scikit-learn; install the extra sklearn."
    ) from error

from dirwrap._checks import CertificationError, InputError, Values
from dirwrap.data.table import Table, open_for
from dirwrap.decisions.costs import with_costs
from dirwrap.decisions.deciding import Rulings, rule
from dirwrap.decisions.strata import BY_CLASS
from dirwrap.workflows.fitting import fit_table
from dirwrap.workflows.rules import read_column
from dirwrap.wrapper.model import Answer
from dirwrap.wrapper.scoring import Scores, inputs_for, score_inputs


class WrappedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Learn when to trust a fitted classifier, which is only ever asked to predict.

    Args:
        estimator: The black box. If it is fitted, it is never fitted again, even after `clone`.
            Otherwise a copy is trained on half of the labelled rows, and wrapped on the rest.
        features: A transformer from `X` to dense numbers, or `"drop"` to learn from the black box's
            outputs alone. By default `X` itself is read: numbers, a DataFrame that may have
            categories and gaps, or a list of texts to embed.
        answer: What `predict` gives, and a certificate is about: the wrapper's own `"suggestion"`,
            or the black box's `"prediction"`.
        reject: Reject this share of rows. It promises no error rate.
        max_risk: Instead, keep some labelled rows out of training, and certify on them that the
            error among accepted rows is at most this.
        delta: The chance, over the choice of the labelled rows, that a promise is broken.
        sets: Give each row a set of classes, and certify that this share of sets holds the label.
        per: Keep the promises within each `"answer"`, each `"label"`, or each value of this column
            of the DataFrame `X`.
        costs: `[C, C]`; the cost of each answer (row) for each true class (column), in the order
            of `classes_`. `predict` then gives the answer with the lowest expected cost.
        review_cost: The cost of a review. A row is rejected if that is cheaper than every answer is
            expected to be. Without `costs`, an error costs 1.
        random_state: A seed, or a NumPy `RandomState`.

    Attributes:
        classes_: The black box's classes, and any others among the labels.
        estimator_: The black box.
        wrapper_: The `Wrapper`, which knows the classes by their positions in `classes_`.
        certification_: The `Certification`, with `max_risk` or `sets`.

    Example:
        >>> from sklearn.datasets import make_classification
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X, y = make_classification(3000, random_state=0)
        >>> black_box = GaussianNB().fit(X[:50], y[:50])
        >>> model = WrappedClassifier(black_box, max_risk=0.1).fit(X[50:2000], y[50:2000])
        >>> accepted = ~model.rejected(X[2000:])
        >>> model.score(X[2000:][accepted], y[2000:][accepted]) > 0.9
        True
    """

    def __init__(
        self,
        estimator: Any,
        *,
        features: Any = None,
        answer: Answer = "suggestion",
        reject: float | None = None,
        max_risk: float | None = None,
        delta: float = 0.05,
        sets: float | None = None,
        per: str | None = None,
        costs: Values | None = None,
        review_cost: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.features = features
        self.answer = answer
        self.reject = reject
        self.max_risk = max_risk
        self.delta = delta
        self.sets = sets
        self.per = per
        self.costs = costs
        self.review_cost = review_cost
        self.random_state = random_state

    def fit(self, X: Any, y: Values, *, groups: Values | None = None) -> Self:
        """Fit the wrapper, on rows that the black box was not trained on.

        Args:
            X: `N` inputs, in the form that the black box takes.
            y: `[N]` true classes. `None` marks a row without a label, and so does -1 if the black
                box is fitted and has no such class.
            groups: `[N]` names of rows that belong together, such as one customer's.

        Returns:
            This estimator.

        Raises:
            CertificationError: If `max_risk` or `sets` cannot be certified.
        """
        priced = self.costs is not None or self.review_cost is not None
        if priced and (self.reject, self.max_risk) != (None, None):
            raise InputError("Costs and a threshold would both decide; give only one of them.")
        X, rng = self._checked(X, reset=True), check_random_state(self.random_state)
        y, known = self._read_labels(y)
        check_consistent_length(X, y, groups)
        groups = None if groups is None else np.asarray(groups)
        self.estimator_, kept = self.estimator, np.arange(len(y))
        if not _is_fitted(self.estimator):
            taken = _half(rng, y, known, groups)
            self.estimator_ = clone(self.estimator).fit(_safe_indexing(X, taken), y[taken])
            X, kept = _safe_indexing(X, ~taken), kept[~taken]
        self.classes_ = np.union1d(self.estimator_.classes_, y[known].tolist())
        if self.features is not None and not isinstance(self.features, str):
            self.features_ = (
                self.features if _is_fitted(self.features) else clone(self.features).fit(X)
            )

        labels = pd.Index(self.classes_).get_indexer(y[kept])
        columns = {"label": pd.Series(labels).where(known[kept])}
        if groups is not None:
            columns["group"] = pd.Series(groups[kept])
        found = fit_table(
            jax.random.key(rng.randint(2**31 - 1)),
            self._table(X, columns),
            reject=self.reject,
            max_risk=self.max_risk,
            delta=self.delta,
            sets=self.sets,
            per=self.per if self.per in (None, *BY_CLASS) else "per",
            answer=self.answer,
        )
        if found.certification and not found.certification.certified:
            raise CertificationError(
                f"{found.certification.rows:,} rows do not certify what was asked "
                f"({found.certification.certificate or 'sets'}); ask for less, or label more rows."
            )
        self.certification_, self.wrapper_ = found.certification, found.wrapper
        if priced:
            self.wrapper_ = with_costs(self.wrapper_, self.costs, review=self.review_cost)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class to act on for each row of `X`, even if the row is rejected."""
        scores, rulings = self._apply(X)
        return self.classes_[np.where(rulings.answer < 0, scores.answer, rulings.answer)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The wrapper's own class probabilities, `[N, C]`."""
        mean = np.asarray(self._apply(X)[0].mean, float)
        return mean / mean.sum(axis=1, keepdims=True)

    def uncertainty(self, X: Any) -> np.ndarray:
        """`[N]`; the value that rows are rejected by. Higher means more likely wrong."""
        return np.asarray(self._apply(X)[0].uncertainty)

    @available_if(lambda self: (self.reject, self.max_risk, self.review_cost) != (None,) * 3)
    def rejected(self, X: Any) -> np.ndarray:
        """`[N]`; whether each row should go to review instead of being acted on."""
        return np.asarray(self._apply(X)[1].rejected)

    @available_if(lambda self: self.sets is not None)
    def predict_set(self, X: Any) -> np.ndarray:
        """`[N, C]`; whether each of `classes_` is in each row's prediction set."""
        return np.asarray(self._apply(X)[1].sets)

    def __sklearn_clone__(self) -> Self:
        """Keep fitted parts fitted. A plain clone would forget what the black box has learned."""
        fresh = super().__sklearn_clone__()
        for name in "estimator", "features":
            if hasattr(part := getattr(self, name), "fit") and _is_fitted(part):
                setattr(fresh, name, copy.copy(part))
        return fresh

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "wrapper_")

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """Validate `X`. Only plain numbers are converted, as the black box may need `X` itself."""
        if self.features is None and _is_text(X):
            return X
        as_given = self.features is not None or isinstance(X, pd.DataFrame)
        fewest = 4 if reset else 1  # two rows may train the black box, and two the wrapper
        return validate_data(
            self, X, reset=reset, skip_check_array=as_given, ensure_min_samples=fewest
        )

    def _read_labels(self, y: Values) -> tuple[np.ndarray, np.ndarray]:
        """The labels as a vector, and a mask of the rows that have one."""
        y = column_or_1d(y, warn=True)
        if y.dtype.kind == "f":
            assert_all_finite(y, input_name="y")
        known = ~pd.isna(y) if y.dtype == object else np.ones(len(y), bool)
        if _is_fitted(self.estimator) and -1 not in list(self.estimator.classes_):
            known &= y != -1
        check_classification_targets(np.array(y[known].tolist()) if not known.all() else y)
        return y, known

    def _table(self, X: Any, columns: dict[str, pd.Series] | None = None) -> Table:
        """The black box's outputs on `X`, with its features. `columns` are given only to fit."""
        places, count = pd.Index(self.classes_), len(self.classes_)
        frame = pd.DataFrame({"prediction": places.get_indexer(self.estimator_.predict(X))})
        if hasattr(self.estimator_, "predict_proba"):
            p = np.zeros((len(frame), count))
            p[:, places.get_indexer(self.estimator_.classes_)] = self.estimator_.predict_proba(X)
            frame = frame.join(pd.DataFrame(p).add_prefix("prob_"))
        if self.per not in (None, *BY_CLASS):
            if self.per not in getattr(X, "columns", ()):
                raise InputError(f'per is {self.per!r}; use "answer", "label" or a column of X.')
            frame["per"] = X[self.per].to_numpy()

        options: dict[str, Any] = {}
        if self.features is not None:
            if self.features != "drop":
                options["embeddings"] = self.features_.transform(X)
        elif _is_text(X):
            frame["text"] = list(X)
        elif hasattr(self, "feature_names_in_"):
            names = [f"x{i}" for i in range(X.shape[1])]
            frame = frame.join(pd.DataFrame(X).set_axis(names, axis=1).reset_index(drop=True))
            options["features"] = [] if columns is None else names  # a fitted wrapper knows them
        else:
            options["embeddings"] = X
        if columns is None:
            return Table(frame, **options)
        group = "group" if "group" in columns else None
        return Table(frame.assign(**columns), classes=range(count), group=group, **options)

    def _apply(self, X: Any) -> tuple[Scores, Rulings]:
        check_is_fitted(self)
        wrapper = self.wrapper_
        reader = open_for(wrapper, self._table(self._checked(X, reset=False)))
        inputs = inputs_for(wrapper, reader.gather(reader.unlabelled))
        scores = score_inputs(wrapper.model, inputs)
        return scores, rule(wrapper, inputs, scores, read_column(wrapper, reader))


def _is_fitted(estimator: Any) -> bool:
    if not isinstance(estimator, BaseEstimator):
        return True  # a black box need only have `classes_` and `predict`
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def _is_text(X: Any) -> bool:
    is_list = isinstance(X, list | tuple | pd.Series) or getattr(X, "ndim", None) == 1
    return is_list and isinstance(next(iter(X), None), str)


def _half(
    rng: np.random.RandomState, y: np.ndarray, known: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """The rows to train a black box on: half the labelled rows of each class, or of the groups."""
    if groups is not None:
        return known & pd.Series(groups).isin(rng.permutation(pd.unique(groups))[::2]).to_numpy()
    shuffled = pd.Series(y)[known].sample(frac=1, random_state=rng)
    places = shuffled.groupby(shuffled).cumcount()
    return np.isin(np.arange(len(y)), places.index[places % 2 == 0])
