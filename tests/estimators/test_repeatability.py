import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from joblib import Parallel, delayed

from sktop import TopKClassifier
from tests.support import ESTIMATORS, MLP, binary, multiclass, quick, table

OWN = {"module": MLP, "module_params": {"dropout": 0.3}}


def fitted_scores(model):
    X, y = binary()
    return model.fit(X, y).decision_function(X)


@pytest.mark.parametrize(("cls", "module"), [(ESTIMATORS[0], {}), (ESTIMATORS[1], OWN)])
def test_the_seed_decides_the_model(cls, module):
    first, again, other = (fitted_scores(quick(cls, random_state=s, **module)) for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert not np.allclose(*(fitted_scores(quick(cls, random_state=None, **module)) for _ in "ab"))


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "module"), [("threading", {}), ("loky", {}), ("loky", OWN)])
def test_parallel_fits_give_the_models_of_fits_in_turn(backend, module):
    def models():
        noised = quick(TopKClassifier, objective="noised_balanced", **module)
        return [*(quick(cls, **module) for cls in ESTIMATORS), noised]

    parallel = Parallel(2, backend=backend)(delayed(fitted_scores)(model) for model in models())
    np.testing.assert_array_equal(parallel, [fitted_scores(model) for model in models()])


def global_state():
    numpy = np.random.get_state()  # noqa: NPY002
    with ThreadPoolExecutor(1) as pool:
        threads = torch.get_num_threads(), pool.submit(torch.get_num_threads).result()
    return random.getstate(), numpy[1].tolist(), numpy[2], torch.get_rng_state().tolist(), threads


@pytest.mark.slow
@pytest.mark.parametrize("module", [{}, OWN], ids=["built-in", "own"])
def test_global_state_is_left_as_found_even_by_overlapping_threads(module):
    threads = torch.get_num_threads()
    expected = fitted_scores(quick(**module))
    torch.set_num_threads(2)
    try:
        before = global_state()
        scores = fitted_scores(quick(**module))
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(fitted_scores, [quick(random_state=None, **module) for _ in range(4)]))
        assert global_state() == before
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_allclose(scores, expected, atol=1e-5 if module else 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("module", [{}, OWN], ids=["built-in", "own"])
def test_many_threads_predict_at_once_and_rows_do_not_affect_each_other(module):
    X, y = multiclass()
    model = quick(TopKClassifier, **module).fit(X, y)
    with ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(model.decision_function, np.array_split(X, 200)))
    tolerance = 1e-5 if module else 1e-12
    np.testing.assert_allclose(np.vstack(parts), model.decision_function(X), atol=tolerance)


def test_a_refit_during_predict_does_not_mix_two_models():
    X, y = table()
    model = quick().fit(X, y)
    expected = model.decision_function(X)
    other = X.assign(channel=X["channel"].map({"web": "app", "shop": "web", "phone": "shop"}))

    class Refits(pd.DataFrame):
        """Stands for another thread, which refits once prediction has begun to read the rows."""

        @property
        def shape(self):
            if not refitted:
                refitted.append(model.fit(other, y))
            return super().shape

    rows, refitted = Refits(X), []
    assert np.array_equal(model.decision_function(rows), expected)
    assert not np.allclose(model.decision_function(X), expected)
