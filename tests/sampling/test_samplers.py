import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from sktop.sampling import BalancedSampler, ShuffledSampler

LABELS = np.arange(100) < 7


def test_a_shuffled_epoch_holds_every_row_and_fills_the_last_batch():
    batches = ShuffledSampler(10, 4).batches(0)
    assert batches.shape == (3, 4)
    assert sorted(batches.ravel()[:10]) == list(range(10))


def test_balanced_batches_hold_the_share_of_positives_evenly():
    batches = BalancedSampler(LABELS, 20, positive_share=0.25).batches(0)
    assert batches.shape == (5, 20)
    assert (LABELS[batches].sum(axis=1) == 5).all()
    # 25 draws from 7 positives are 3 or 4 of each, and 75 from 93 negatives repeat none.
    counts = np.bincount(batches.ravel(), minlength=100)
    assert set(counts[:7]) == {3, 4}
    assert counts[7:].max() == 1


def test_rows_are_drawn_in_proportion_to_their_weights():
    batches = ShuffledSampler(4, 6, sample_weight=[0, 1, 2, 3], n_batches=2).batches(0)
    assert np.bincount(batches.ravel()).tolist() == [0, 2, 4, 6]


def test_light_rows_get_their_share_over_many_epochs():
    sampler = ShuffledSampler(3, 2, sample_weight=[0.1, 1.0, 0.9], n_batches=1)
    counts = np.bincount(np.concatenate([sampler.batches(e).ravel() for e in range(2000)]))
    np.testing.assert_allclose(counts / 2000, [0.1, 1.0, 0.9], atol=0.025)


def test_only_the_given_rows_are_drawn():
    batches = BalancedSampler(LABELS, 4, rows=[0, 1, 50, 60, 70]).batches(3)
    assert set(batches.ravel()) == {0, 1, 50, 60, 70}


def test_epochs_differ_and_a_state_dict_resumes_them():
    sampler, other = BalancedSampler(LABELS, 10, seed=1), BalancedSampler(LABELS, 10, seed=1)
    first = list(sampler)
    other.load_state_dict(sampler.state_dict())
    copied = pickle.loads(pickle.dumps(sampler))
    assert first != list(sampler) == list(other) == list(copied)
    assert first != list(BalancedSampler(LABELS, 10, seed=2))


def test_it_serves_a_data_loader():
    labels = torch.tensor(LABELS)
    loader = DataLoader(TensorDataset(labels), batch_sampler=BalancedSampler(labels, 10))
    assert [int(y.sum()) for (y,) in loader] == [5] * len(loader) == [5] * 10


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BalancedSampler([0, 1, 2]), "labels must be"),
        (lambda: BalancedSampler([0, 0, 0]), "both classes"),
        (lambda: BalancedSampler([0, 1], sample_weight=[1, 0]), "both classes"),
        (lambda: BalancedSampler([0, 1], 1), "batch_size"),
        (lambda: BalancedSampler([0, 1], positive_share=1), "positive_share"),
        (lambda: ShuffledSampler(3, rows=[3]), "from 0 to 2"),
        (lambda: ShuffledSampler(3, rows=[True, False, True]), "integer row indices"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
