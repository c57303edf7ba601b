"""The seven estimators, against scikit-learn's own and against known right answers."""

import doctest
import importlib
import io
import math
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import knn_native as kn
import oracle
from sklearn_suite import CLASSES

PREDICTORS = [name for name in CLASSES if name.endswith(("Classifier", "Regressor"))]


@pytest.fixture
def data(rng):
    return rng.normal(size=(150, 4)), rng.integers(3, size=150), rng.normal(size=(20, 4)) / 2


def falling(distances):
    return 1 / (1 + distances)


def partly_negative(distances):
    return 1.2 - distances


@parametrize_with_checks(
    [getattr(kn, name)() for name in CLASSES] + [kn.KNeighborsClassifierCV((1, 3), cv=2)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", CLASSES)
def test_parameters_and_defaults_are_scikit_learns(name):
    ours, theirs = getattr(kn, name)(), getattr(neighbors, name)()
    assert isinstance(ours, type(theirs))
    assert ours.get_params().items() >= theirs.get_params().items()


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("weights", ["uniform", "distance", falling])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "chebyshev"])
@pytest.mark.parametrize("name", PREDICTORS)
def test_predictions_are_scikit_learns(name, metric, weights, outputs, data):
    X, y, Q = data
    y = y if outputs == 1 else np.stack([y, y[::-1] % 2], axis=1)
    options = {"metric": metric, "weights": weights}
    if name.startswith("Radius"):
        options["radius"] = 0.5 if metric == "cosine" else 6
    ours, theirs = (getattr(module, name)(**options).fit(X, y) for module in (kn, neighbors))
    assert ours.backend_ == ("sklearn" if metric == "chebyshev" else "native")
    assert_allclose(ours.predict(Q), theirs.predict(Q))
    if name.endswith("Classifier"):
        assert_allclose(np.hstack(ours.predict_proba(Q)), np.hstack(theirs.predict_proba(Q)))


@pytest.mark.parametrize("name", PREDICTORS)
def test_rows_at_distance_zero_take_the_whole_vote(name):
    model = getattr(kn, name)(3, weights="distance").fit([[0], [1], [1.5]], [7, 9, 9])
    assert_allclose(model.predict([[0], [1]]), [7, 9])


@pytest.mark.parametrize("queries", [1, 150])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_several_regression_outputs_keep_scikit_learns_type(weights, dtype, queries, data, rng):
    X, Y = data[0], rng.integers(256, size=(150, 3)).astype(dtype)
    Q = X[:queries] + np.arange(queries)[:, None] % 2
    ours, theirs = (
        module.KNeighborsRegressor(weights=weights).fit(X, Y).predict(Q)
        for module in (kn, neighbors)
    )
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("name", PREDICTORS)
def test_a_function_that_gives_no_weights_means_uniform(name, data):
    X, y, Q = data
    models = (getattr(kn, name)(4, weights=weights) for weights in (lambda _: None, "uniform"))
    assert_array_equal(*(model.fit(X, y).predict(Q) for model in models))


def test_negative_weights_count_against_a_class(data):
    X, y, Q = data
    model = kn.KNeighborsClassifier(30, weights=partly_negative).fit(X, y)
    distances, indices = model.kneighbors(Q)
    totals = [((y[indices] == c) * partly_negative(distances)).sum(axis=1) for c in range(3)]
    assert_array_equal(model.predict(Q), np.argmax(totals, axis=0))


def test_an_empty_neighbourhood_is_reported():
    X, y, far = [[0], [1]], [3, 4], [[50], [0]]
    with pytest.raises(ValueError, match="No neighbors"):
        kn.RadiusNeighborsClassifier(0.5).fit(X, y).predict(far)
    with pytest.warns(UserWarning, match="not in training classes"):
        labels = kn.RadiusNeighborsClassifier(0.5, outlier_label=-1).fit(X, y).predict(far)
    with pytest.warns(UserWarning, match="no neighbors"):
        means = kn.RadiusNeighborsRegressor(0.5).fit(X, y).predict(far)
    assert_array_equal([labels, means], [[-1, 3], [np.nan, 3]])


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
@pytest.mark.parametrize(("p", "metric"), [(1, "manhattan"), (2, "euclidean")])
def test_the_kernels_serve_whatever_algorithm_says(algorithm, p, metric, rng):
    X = rng.integers(3, size=(60, 3))
    model = kn.NearestNeighbors(algorithm=algorithm, p=p).fit(X)
    oracle.assert_same(model.kneighbors(), oracle.search(None, X, 5, metric))


def test_other_inputs_go_to_scikit_learn(data):
    X, y, Q = data
    expected = kn.KNeighborsClassifier(ties="nearest").fit(X, y).predict(Q)
    for metric, rows, queries in [
        ("euclidean", sparse.csr_array(X), sparse.csr_array(Q)),
        (math.dist, X, Q),
        ("precomputed", oracle.distances(X, X), oracle.distances(Q, X)),
    ]:
        model = kn.KNeighborsClassifier(metric=metric, ties="nearest").fit(rows, y)
        assert model.backend_ == "sklearn"
        assert_array_equal(pickle.loads(pickle.dumps(model)).predict(queries), expected)
        model.set_params(metric="euclidean").fit(X, y)
        assert model.backend_ == "native"
        assert_array_equal(model.predict(sparse.csr_array(Q)), expected)


def test_inner_products_come_largest_first(data):
    X, y, Q = data
    model = kn.KNeighborsClassifier(metric="inner_product").fit(X, y)
    oracle.assert_neighbors(model.kneighbors(Q), Q, X, "inner_product")
    with pytest.raises(ValueError, match="distance weights"):
        model.set_params(weights="distance").fit(X, y)


def test_radius_neighbors_come_by_index_with_a_radius_each(data, rng):
    X, _, Q = data
    radii, exact = rng.uniform(0, 2, len(Q)), oracle.distances(Q, X)
    model = kn.NearestNeighbors().fit(X)
    for query, (distances, indices) in enumerate(
        zip(*model.radius_neighbors(Q, radii), strict=True)
    ):
        assert_array_equal(indices, np.flatnonzero(exact[query] <= radii[query]))
        assert_allclose(distances, exact[query, indices])
    alone = model.radius_neighbors(Q, radii, return_distance=False)
    assert_array_equal(np.concatenate(alone), np.nonzero(exact <= radii[:, None])[1], strict=True)
    distances, _ = model.radius_neighbors(Q, radii, sort_results=True)
    assert all((np.diff(row) >= 0).all() for row in distances)


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
@pytest.mark.parametrize("own", [False, True])
def test_a_progress_bar_changes_no_result(metric, own, rng, capsys):
    X = rng.integers(3, size=(300, 3))
    Q = None if own else X + 0.25
    quiet, shown = (kn.NearestNeighbors(metric=metric, progress=on).fit(X) for on in (False, True))
    expected = quiet.kneighbors(Q), map(np.concatenate, quiet.radius_neighbors(Q))
    assert capsys.readouterr().err == ""
    oracle.assert_same(shown.kneighbors(Q), expected[0])
    oracle.assert_same(map(np.concatenate, shown.radius_neighbors(Q)), expected[1])
    assert capsys.readouterr().err.count("300/300") >= 2


@pytest.mark.parametrize(
    "held",
    [
        lambda X: X.reshape(-1, 1, 2, 2),
        lambda X: np.asfortranarray(X, np.float32),
        lambda X: X.tolist(),
        lambda X: pd.DataFrame(X, columns=list("abcd")),
        lambda X: pytest.importorskip("torch").tensor(X / 1, requires_grad=True).view(-1, 2, 2),
    ],
)
def test_data_as_users_hold_it(held, rng):
    X, y = rng.integers(256, size=(80, 4), dtype=np.uint8), rng.choice(["cat", "dog", "01"], 80)
    expected = kn.KNeighborsClassifier().fit(X, y).predict(X)
    assert_array_equal(kn.KNeighborsClassifier().fit(held(X), list(y)).predict(held(X)), expected)
    search = kn.KNeighborsClassifierCV(5, scoring="f1_macro").fit(held(X), pd.Series(y))
    assert_array_equal(search.predict(held(X)), expected)


def test_feature_names_are_checked(data):
    frame = pd.DataFrame(data[0], columns=list("abcd"))
    with pytest.raises(ValueError, match="same order"):
        kn.KNeighborsClassifier().fit(frame, data[1]).predict(frame[list("dcba")])


@pytest.mark.parametrize(
    "Q",
    [np.eye(2), np.ones(3), np.empty((0, 3)), np.full((1, 3), np.nan), np.ones((1, 3), complex)],
    ids=["columns", "1-D", "empty", "NaN", "complex"],
)
def test_a_small_bad_query_gets_scikit_learns_error(Q):
    messages = []
    for library in kn, neighbors:
        with pytest.raises(ValueError) as error:
            library.NearestNeighbors(n_neighbors=1).fit(np.eye(3)).kneighbors(Q)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_a_plain_query_after_a_fit_with_names_gets_a_warning():
    model = kn.NearestNeighbors(n_neighbors=1).fit(pd.DataFrame(np.eye(2), columns=["a", "b"]))
    with pytest.warns(UserWarning, match="feature names"):
        model.kneighbors(np.eye(2))


def test_a_refused_fit_keeps_the_last_one(data):
    X, y, Q = data
    model = kn.KNeighborsClassifier().fit(X, y)
    expected = model.predict(Q)
    with pytest.raises(ValueError, match="overflow"):
        model.fit(X[:, :2] * 1e200, y + 10)
    assert_array_equal(model.predict(Q), expected)


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.split(".")[0] in ("knn_native", "numpy", "builtins"), module
        return super().find_class(module, name)


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
@pytest.mark.parametrize("name", [*CLASSES, "KNeighborsClassifierCV"])
def test_a_pickle_holds_the_rows_once_and_nothing_of_scikit_learn(name, metric, rng):
    X, y = rng.normal(size=(1000, 40)), rng.integers(2, size=1000)
    options = {"metrics" if name.endswith("CV") else "metric": metric}
    model = getattr(kn, name)(**options).fit(X, y)
    getattr(model, "_fit_X", None)
    saved = pickle.dumps(model)
    assert len(saved) < 1.15 * X.nbytes
    loaded = PlainUnpickler(io.BytesIO(saved)).load()
    if name.startswith("Radius"):
        results = [map(np.concatenate, each.radius_neighbors(X[:9], 8)) for each in (loaded, model)]
    else:
        results = [each.kneighbors(X[:9]) for each in (loaded, model)]
    oracle.assert_same(*results)


def test_a_model_loads_as_a_memory_map(data, tmp_path):
    X, y, Q = data
    model = kn.KNeighborsClassifier().fit(X, y)
    joblib.dump(model, tmp_path / "model")
    assert_array_equal(joblib.load(tmp_path / "model", mmap_mode="r").predict(Q), model.predict(Q))


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8", "int64"])
def test_ties_among_rows_break_the_same_way_for_every_type(dtype):
    model = kn.KNeighborsClassifier(3).fit(
        np.array([[1], [1], [1], [1], [0]], dtype), [0, 1, 0, 0, 1]
    )
    assert model.predict(np.zeros((1, 1), dtype)).tolist() == [1]


def test_predicting_none_equals_refitting():
    model = kn.KNeighborsClassifier(1).fit(np.zeros((5, 1)), [0, 1, 1, 0, 0])
    assert model.predict(None).tolist() == [1, 0, 0, 0, 0]


@pytest.mark.parametrize(("ties", "label"), [("lowest", "a"), ("nearest", "b")])
def test_a_tied_vote(ties, label):
    model = kn.KNeighborsClassifier(2, ties=ties).fit([[0], [10]], ["b", "a"])
    assert model.predict([[1]]).tolist() == [label]


def test_overwriting_the_callers_arrays_changes_nothing():
    X, y = np.array([[0.0], [10.0]]), np.array([1.0, 2.0])
    model = kn.KNeighborsRegressor(1).fit(X, y)
    X[:], y[:] = X[::-1].copy(), 0
    assert model.predict([[1]]).tolist() == [1]


CORNERS = [[0, 0], [2, 0], [0, 1], [3, 3]]


@pytest.mark.parametrize(
    "matrix", [{"V": np.diag([4, 1])}, {"VI": np.diag([0.25, 1])}, {"L": np.diag([0.5, 1])}]
)
def test_mahalanobis_takes_any_of_its_matrices(matrix):
    model = kn.NearestNeighbors(metric="mahalanobis", metric_params=matrix).fit(CORNERS)
    assert_allclose(model.kneighbors([[2, 0]], 2), [[[0, 1]], [[1, 0]]])


@pytest.mark.parametrize("name", ["V", "VI"])
@pytest.mark.parametrize("matrix", [np.eye(3), np.diag([1, -1])])
def test_a_bad_matrix_is_refused_by_name(name, matrix):
    with pytest.raises(ValueError, match=rf"^{name} "):
        kn.NearestNeighbors(metric="mahalanobis", metric_params={name: matrix}).fit(CORNERS)


@pytest.mark.parametrize("Q", [[[1, 1]], [[1, 1], [50, 0]]])
def test_an_estimated_matrix_ignores_the_queries(Q):
    distances, indices = kn.NearestNeighbors(metric="mahalanobis").fit(CORNERS).kneighbors(Q, 1)
    assert (indices[0, 0], round(distances[0, 0], 4)) == (0, 0.7626)


def test_a_singular_covariance_gives_scores():
    model = kn.KNeighborsClassifier(metric="mahalanobis")
    assert cross_val_score(model, *load_digits(return_X_y=True)).min() > 0.85


def test_n_jobs_is_read_at_each_search(data, monkeypatch):
    X, y, Q = data
    asked, search = [], kn.Index.search
    monkeypatch.setattr(
        kn.Index, "search", lambda *args: asked.append(args[0].n_jobs) or search(*args)
    )
    model = kn.KNeighborsClassifier(n_jobs=1).fit(X, y)
    model.predict(Q)
    model.set_params(n_jobs=None).predict(Q)
    assert asked == [1, None]


@pytest.mark.parametrize(
    "module", ["_neighbors.estimators", "_neighbors.cross_validation", "_neighbors.patch", "faiss"]
)
def test_the_docstring_examples(module):
    failed, tried = doctest.testmod(importlib.import_module(f"knn_native.{module}"))
    assert failed == 0 < tried


@pytest.mark.parametrize(
    "model", [kn.KNeighborsClassifier(1), kn.KNeighborsClassifierCV([1], cv=2)]
)
def test_nullable_integer_labels_keep_every_digit(model):
    ids = [2**60, 2**60, 2**60 + 1, 2**60 + 1]
    X = [[0], [1], [10], [11]]
    assert model.fit(X, pd.Series(ids, dtype="Int64")).predict(X).tolist() == ids
