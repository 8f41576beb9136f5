"""The user's module: members, transforms, fine-tuning and devices."""

import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Freezer
from torch import nn

from sktop import DeepTopPushClassifier, RankRegClassifier, TopKClassifier
from tests.support import ESTIMATORS, MLP, binary, linear, multiclass, quick


def test_members_are_averaged_in_logit_space():
    X, y = binary()
    model = quick(module=MLP, n_members=3).fit(X, y)
    own = [member(torch.tensor(X).float())[:, 0].detach() for member in model.module_.members]
    assert not torch.allclose(own[0], own[1])
    np.testing.assert_allclose(model.score_samples(X), sum(own) / 3, atol=1e-6)


def test_a_member_trains_as_it_would_alone():
    params = {"module": MLP, "optimizer": torch.optim.SGD, "lr": 0.1, "early_stopping": False}
    alone, several = (
        quick(n_members=n, objective="deep_top_push", **params).fit(*binary()) for n in (1, 3)
    )
    torch.testing.assert_close(several.module_.members[0].state_dict(), alone.module_.state_dict())


def test_an_instance_keeps_its_weights_and_a_factory_gets_the_sizes_it_names():
    module = linear()
    fitted = quick(module=module, lr=1e-12).fit(*binary()).module_
    torch.testing.assert_close(fitted.state_dict(), module.state_dict())
    model = quick(TopKClassifier, module=lambda n_outputs: nn.Linear(6, n_outputs).double())
    assert model.fit(*multiclass()).module_.out_features == 6


def test_a_lazy_module_finds_its_own_width():
    model = quick(module=nn.LazyLinear(1)).fit(*binary())
    assert pickle.loads(pickle.dumps(model)).module_.in_features == 4


def test_images_and_token_ids_need_no_transform():
    X, y = binary(shift=4)
    images = np.clip(X + 3, 0, 9).astype(np.uint8).reshape(-1, 1, 2, 2)
    cnn = nn.Sequential(nn.Conv2d(1, 1, 2), nn.Flatten(0))
    assert quick(module=cnn, lr=0.05, batch_size=32).fit(images, y).score(images, y) > 0.9
    assert quick(module=nn.Embedding(2, 1), lr=0.5).fit(y, y).score(y, y) == 1


class Tokens(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.embed, self.head = nn.Embedding(10, width), nn.Linear(width, 1)

    def forward(self, ids, mask):
        return self.head((self.embed(ids) * mask[..., None]).sum(dim=1))


def pad(records):
    rows = [torch.tensor(record["ids"]) for record in records]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return {"ids": ids, "mask": ids > 0}


def read(paths):
    return pad([json.loads(path.read_text()) for path in paths])


def records(n=160):
    rng = np.random.default_rng(0)
    y = np.arange(n) % 3 == 0
    return [{"ids": [*rng.integers(2, 9, rng.integers(9)).tolist(), 1 if c else 9]} for c in y], y


@pytest.mark.parametrize("num_workers", [0, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("cls", "objective"),
    [(DeepTopPushClassifier, "deep_top_push"), (RankRegClassifier, "rank_reg")],
)
def test_records_of_varying_length_with_a_replay_buffer(cls, objective, num_workers):
    X, y = records()
    model = quick(cls, module=Tokens, objective=objective, lr=0.1, batch_size=16, max_epochs=3)
    model.set_params(eval_transform=pad, num_workers=num_workers).fit(X, y)
    assert roc_auc_score(y, model.score_samples(X)) > 0.98


@pytest.mark.slow
def test_files_are_read_by_workers_inside_a_parallel_search(tmp_path):
    X, y = records()
    paths = [tmp_path / f"{i}.json" for i in range(len(X))]
    for path, record in zip(paths, X, strict=True):
        path.write_text(json.dumps(record))
    model = quick(
        module=Tokens, lr=0.1, batch_size=8, max_epochs=3, eval_transform=read, num_workers=1
    )
    search = GridSearchCV(model, {"module__width": [8]}, cv=2, n_jobs=2, error_score="raise")
    assert search.fit(np.array(paths), y).best_score_ > 0.9


def jitter(rows, size=0.1):
    noise = torch.randn(rows.shape) + torch.tensor(np.random.randn(*rows.shape))  # noqa: NPY002
    return (torch.tensor(rows) + size * noise).float()


@pytest.mark.slow
@pytest.mark.parametrize(("objective", "size"), [("cross_entropy", 0.1), ("deep_top_push", 0.0)])
def test_workers_do_not_change_the_model(objective, size):
    X, y = binary()
    model = quick(
        module=MLP, objective=objective, max_epochs=2, train_transform=partial(jitter, size=size)
    )
    scores = [model.set_params(num_workers=n).fit(X, y).score_samples(X) for n in (0, 2)]
    np.testing.assert_array_equal(*scores)


def test_a_transform_gets_rows_of_a_frame():
    X, y = binary(shift=4)
    frame = pd.DataFrame({"text": X[:, 0].astype(str), "day": pd.Timestamp("2024-01-01")}, index=y)
    model = quick(
        module=linear(1), lr=0.1, eval_transform=lambda f: f[["text"]].to_numpy("f4", copy=True)
    )
    assert model.fit(frame, y).score(frame, y) > 0.9
    with pytest.raises(ValueError, match="now missing:\n- day"):
        model.predict(frame[["text"]])


def test_transform_mistakes_are_named():
    X, y = records()
    with pytest.raises(ValueError, match="eval_transform is not"):
        quick(module=Tokens, train_transform=pad).fit(X, y)
    with pytest.raises(TypeError, match="gave a list"):
        quick(module=Tokens, eval_transform=list).fit(X, y)


@pytest.mark.parametrize("n_members", [1, 2])
@pytest.mark.parametrize("by_callback", [False, True])
def test_a_frozen_backbone_does_not_drift(n_members, by_callback):
    backbone = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).requires_grad_(by_callback)
    module = nn.Sequential(backbone, nn.BatchNorm1d(4), nn.Linear(4, 1))
    callbacks = [Freezer("0.*")] if by_callback else None
    fitted = quick(module=module, n_members=n_members, callbacks=callbacks).fit(*binary()).module_
    for member in getattr(fitted, "members", [fitted]):
        torch.testing.assert_close(member[0].state_dict(), backbone.state_dict(), rtol=0, atol=0)
        assert member[1].running_mean.abs().max() > 0


@pytest.mark.parametrize("n_members", [1, 2])
def test_parameter_groups_have_their_own_rates(n_members):
    module = MLP(4, 1)
    model = quick(module=module, n_members=n_members, lr=0.1)
    fitted = (
        model.set_params(optimizer__param_groups=[("body.*", {"lr": 0.0})]).fit(*binary()).module_
    )
    for member in getattr(fitted, "members", [fitted]):
        assert torch.equal(member.body[0].weight, module.body[0].weight)
        assert not torch.equal(member.head.weight, module.head.weight)


def test_an_optimizer_that_reruns_the_closure():
    X, y = binary(shift=4)
    model = quick(
        RankRegClassifier, module=linear(), objective="rank_reg", optimizer=torch.optim.LBFGS
    )
    assert model.set_params(lr=0.1, optimizer__max_iter=3).fit(X, y).score(X, y) > -0.05


class SeesItsDtype(MLP):
    def forward(self, x):
        scores = super().forward(x)
        assert scores.dtype == (torch.bfloat16 if self.training else torch.float32)
        return scores


DEVICES = [
    "cpu",
    "auto",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="no MPS")),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("cls", "module"),
    [(ESTIMATORS[0], {}), *((cls, {"module": SeesItsDtype}) for cls in ESTIMATORS)],
)
def test_mixed_precision_on_each_device(device, cls, module):
    X, y = binary(shift=4)
    model = quick(cls, device=device, mixed_precision=True, lr=0.02, batch_size=64, **module).fit(
        X, y
    )
    assert roc_auc_score(y, model.decision_function(X)) > 0.97
    assert all(
        parameter.is_cpu for parameter in pickle.loads(pickle.dumps(model)).module_.parameters()
    )
