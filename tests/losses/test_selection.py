import pytest
import torch

from sktop.losses import noised_kth_largest
from sktop.losses.top_k_hinges import _kth_column, _shortlist


@pytest.mark.parametrize("columns", [6, 777])
@pytest.mark.parametrize("levels", [1, 50, 10**7])
@pytest.mark.parametrize("k", [1, 6])
def test_matches_a_sort(columns, levels, k):
    scores = torch.randint(levels, (columns, 5)).float().T
    expected = scores.sort(descending=True).values[:, :k]
    assert torch.equal(scores.gather(1, _kth_column(scores, k)), expected[:, -1:])


@pytest.mark.parametrize("columns", [200, 3001])
def test_shortlist_holds_every_score_within_the_slack(columns):
    scores = torch.randn(9, columns)
    scores[0, -1] = 9  # The last column may lie outside the groups that screen a row.
    values, indices = _shortlist(scores, 4, 0.5)
    for row, kept, where in zip(scores, values, indices, strict=True):
        listed = where[kept.isfinite()]
        assert torch.equal(row[listed], kept[kept.isfinite()])
        assert torch.isin((row >= row.topk(4).values[-1] - 0.5).nonzero(), listed).all()


@pytest.mark.parametrize("columns", [20, 3001])
def test_nan_is_selected(columns):
    scores = torch.randn(3, columns)
    scores[1, 7] = torch.nan
    assert _kth_column(scores, 4)[1].item() == 7
    assert noised_kth_largest(scores, 4, epsilon=0.01).isnan().tolist() == [False, True, False]
