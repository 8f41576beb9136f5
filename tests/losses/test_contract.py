"""What every loss promises."""

import copy
import inspect
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from sktop import losses
from sktop.losses import _closed_form, alm

CLASSES = 24
COUNTS = [1.5 * (c + 1) for c in range(CLASSES)]
KINDS = ["bce", "s_ml", "a_ml", "s_fl", "a_fl", "w_bce", "cb_bce", "ldam"]
BINARY = {
    "deep_top_push": losses.DeepTopPushLoss(),
    "pat_mat_np": losses.PatMatNPLoss(fpr=0.3),
    **{
        f"quantile_{name}": losses.PatMatNPLoss(quantile="surrogate", surrogate=name)
        for name in ("hinge", "squared_hinge", "logistic")
    },
    "rec_at_k": losses.RecAtKLoss(),
    "rebalanced": losses.RecAtKLoss(top_fraction=0.2, pos_fraction=0.1),
    "prec_at_rec": losses.PrecAtRecLoss(),
    "top_push_k": losses.TopPushKLoss(),
    "tau_fpl": losses.TauFPLLoss(),
    **{f"binary_{kind}": losses.BinaryLoss(kind, (9, 1)) for kind in KINDS},
    "rank_reg": losses.RankRegLoss(),
    "rank_reg_ldam": losses.RankRegLoss(base=losses.BinaryLoss("ldam", (9, 1))),
    "alm": losses.ALMLoss(12, mu=0.1),
}
MULTICLASS = {
    **{f"smooth_{k}": losses.SmoothTopKLoss(k) for k in (5, 12, 22)},
    "noised": losses.NoisedTopKLoss(epsilon=1e-9),
    "imbalanced": losses.ImbalancedNoisedTopKLoss(COUNTS, epsilon=1e-9),
    "hinge": losses.TopKHingeLoss(),
    "convex_hinge": losses.ConvexTopKHingeLoss(),
    "calibrated_hinge": losses.CalibratedTopKHingeLoss(),
    "focal": losses.FocalLoss(),
    "ldam": losses.LDAMLoss(COUNTS),
    "logit_adjusted": losses.LogitAdjustedLoss(COUNTS),
    "critical": losses.MultiClassRankRegLoss(1),
    "critical_ldam": losses.MultiClassRankRegLoss(1, base=losses.LDAMLoss(COUNTS)),
}
LOSSES = BINARY | MULTICLASS
COSINE = {"binary_ldam", "rank_reg_ldam", "imbalanced", "ldam", "critical_ldam"}
every_loss = pytest.mark.parametrize("name", LOSSES)


def batch(name, shape=(12,)):
    scores = 2 * torch.rand(*shape, 1 if name in BINARY else CLASSES) - 1
    return scores, torch.randint(2 if name in BINARY else 3, shape)


def call(loss, scores, labels):
    if isinstance(loss, losses.ALMLoss):
        return loss(scores, labels, torch.arange(len(labels), device=scores.device))
    return loss(scores, labels)


def value_and_gradient(loss, scores, labels, scale=1):
    scores = scores.clone().requires_grad_()
    value = call(loss, scores, labels)
    return value.detach(), torch.autograd.grad(scale * value, scores)[0] / scale


def unchecked(loss):
    loss = copy.deepcopy(loss)
    for module in loss.modules():
        module.check_values = False
    return loss


def test_every_public_loss_is_covered():
    public = {name for name in losses.__all__ if name.endswith("Loss")}
    assert {type(loss).__name__ for loss in LOSSES.values()} == public


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "alm"])
def test_members_are_independent(name):
    scores, labels = batch(name, (2, 3, 12))
    labels[0, 0], labels[0, 1] = 0, 1
    members = zip(scores.flatten(0, 1), labels.flatten(0, 1), strict=True)
    values, gradients = zip(*(value_and_gradient(LOSSES[name], *m) for m in members), strict=True)
    expected = torch.stack(values).mean(), torch.stack(gradients).view_as(scores) / 6
    assert_close(value_and_gradient(LOSSES[name], scores, labels), expected)


@every_loss
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_follows_the_dtype(name, dtype):
    scores, labels = batch(name)
    scores = scores.to(dtype)
    value, gradient = value_and_gradient(LOSSES[name], scores, labels)
    assert value.dtype == gradient.dtype == dtype
    assert value.shape == ()
    assert_close(value.float(), call(LOSSES[name], scores.float(), labels), rtol=0.01, atol=0)


@every_loss
def test_autocast_computes_in_float32(name):
    scores, labels = batch(name)
    scores = scores.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        value, gradient = value_and_gradient(LOSSES[name], scores, labels)
    assert_close(value, call(LOSSES[name], scores.float(), labels))
    assert gradient.isfinite().all()


@every_loss
def test_pickles_scales_and_leaves_its_inputs_alone(name):
    scores, labels = batch(name)
    scores = scores.double()
    before = scores.clone(), labels.clone()
    expected = value_and_gradient(LOSSES[name], scores, labels)
    twin = pickle.loads(pickle.dumps(LOSSES[name]))
    assert_close(value_and_gradient(twin, scores, labels, scale=1024), expected)
    with torch.inference_mode():
        assert_close(call(twin, scores, labels), expected[0])
    assert_close((scores, labels), before, rtol=0, atol=0)


@every_loss
@pytest.mark.usefixtures("backend")
@pytest.mark.filterwarnings("error")
def test_finite_on_one_class_one_row_and_equal_scores(name):
    for rows in (1, 6):
        for label in (0, 1):
            for factor in (0, 1, 1 if name in COSINE else 1e4):
                scores = factor * batch(name, (rows,))[0]
                results = value_and_gradient(LOSSES[name], scores, torch.full((rows,), label))
                assert all(result.isfinite().all() for result in results)


@every_loss
@pytest.mark.parametrize("row", [0, 1])
def test_a_nan_score_shows_in_the_loss(name, row):
    scores, _ = batch(name)
    scores[row, -1] = torch.nan
    assert call(LOSSES[name], scores, torch.arange(12) % 2).isnan()


@pytest.mark.parametrize("name", [name for name in BINARY if name not in COSINE])
@pytest.mark.parametrize(("label", "score"), [(0, -torch.inf), (1, torch.inf)])
def test_an_infinite_score_on_the_right_side_counts_as_a_large_one(name, label, score):
    scores, labels = batch(name)[0], torch.arange(12) % 2
    scores[label] = score
    found = value_and_gradient(LOSSES[name], scores, labels)
    expected = value_and_gradient(LOSSES[name], scores.clamp(-1e4, 1e4), labels)
    if expected[0] < 1e3:
        assert_close(found, expected)
    else:  # this row sets the threshold of Rec@K, and no other positive can reach it
        assert found[0] > 1e20


def test_a_masked_negative_leaves_the_value_worked_by_hand():
    scores, labels = torch.tensor([3.0, 1, 2, -torch.inf]), torch.tensor([1, 1, 0, 0])
    assert losses.DeepTopPushLoss()(scores, labels) == (0**2 + 2**2) / 2


@every_loss
def test_reads_no_values_off_the_cpu(name):
    # A meta tensor has no values, so whatever would wait for an accelerator raises.
    scores, labels = (tensor.to("meta") for tensor in batch(name))
    value, gradient = value_and_gradient(unchecked(LOSSES[name]).to("meta"), scores, labels)
    assert value.is_meta
    assert gradient.shape == scores.shape


@pytest.mark.parametrize("name", BINARY)
def test_binary_losses_need_no_float64(name, monkeypatch):
    scores, labels = batch(name)
    expected = value_and_gradient(LOSSES[name], scores, labels)
    for module in (_closed_form, alm):
        monkeypatch.setattr(module, "widest_dtype", lambda tensor: torch.float32)
    assert_close(value_and_gradient(LOSSES[name], scores, labels), expected, rtol=1e-4, atol=1e-5)


@every_loss
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_matches_the_cpu(name):
    scores, labels = batch(name)
    actual = value_and_gradient(copy.deepcopy(LOSSES[name]).cuda(), scores.cuda(), labels.cuda())
    assert actual[0].is_cuda
    assert_close(actual, value_and_gradient(LOSSES[name], scores, labels), check_device=False)


@pytest.fixture
def _fresh_compiler():
    torch.compiler.reset()


# The code of the others is a part of these losses'.
@pytest.mark.parametrize(
    "name",
    [
        *("pat_mat_np", "quantile_squared_hinge", "quantile_logistic", "rebalanced", "tau_fpl"),
        *("binary_a_fl", "rank_reg", "alm", "smooth_5", "imbalanced", "hinge", "convex_hinge"),
        *("calibrated_hinge", "focal", "logit_adjusted", "critical_ldam"),
    ],
)
@pytest.mark.slow
@pytest.mark.usefixtures("_fresh_compiler")
def test_compiles_to_one_graph(name):
    scores, labels = batch(name)
    whole = not hasattr(LOSSES[name], "epsilon")  # noise is drawn outside the graph
    loss = unchecked(LOSSES[name])
    expected = value_and_gradient(loss, scores, labels)
    loss.compile(backend="aot_eager", fullgraph=whole)
    assert_close(value_and_gradient(loss, scores, labels), expected)


@pytest.mark.parametrize("name", ["pat_mat_np", "smooth_5"])
@pytest.mark.slow
@pytest.mark.usefixtures("_fresh_compiler")
def test_compiled_losses_keep_their_checks_and_take_other_sizes(name):
    loss = torch.compile(LOSSES[name], backend="eager")
    for rows in (12, 7):
        inputs = batch(name, (rows,))
        assert_close(value_and_gradient(loss, *inputs), value_and_gradient(LOSSES[name], *inputs))
    with pytest.raises(ValueError, match="abels must be"):
        loss(inputs[0], inputs[1] - 5)


@pytest.mark.slow
@pytest.mark.usefixtures("_fresh_compiler")
def test_compiled_noise_follows_the_seed():
    inputs, results = batch("noised"), []
    for wrap in (lambda x: x, lambda x: torch.compile(x, backend="aot_eager")):
        loss = losses.NoisedTopKLoss(epsilon=0.01, generator=torch.Generator().manual_seed(0))
        results.append(value_and_gradient(wrap(loss), *inputs))
    assert_close(*results)


def rebuilt(name, **settings):
    loss = LOSSES[name]
    given = {"class_counts": COUNTS, "base": getattr(loss, "base", None)} | vars(loss) | settings
    return type(loss)(**{key: given[key] for key in inspect.signature(type(loss)).parameters})


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("name", MULTICLASS)
@pytest.mark.parametrize("index", [-100, 0])
def test_ignored_rows_are_as_good_as_absent(name, index):
    scores, labels = batch(name)
    labels, kept = labels + (labels == 0), torch.arange(12) % 3 > 0
    value, gradient = value_and_gradient(LOSSES[name], scores[kept], labels[kept])
    gradient = torch.zeros_like(scores).index_put((kept,), gradient)
    scores[~kept], labels[~kept] = torch.nan, index
    for reduction, factor in (("mean", 1), ("sum", 8)):
        loss = rebuilt(name, reduction=reduction, ignore_index=index)
        assert_close(value_and_gradient(loss, scores, labels), (factor * value, factor * gradient))
        nothing = torch.full_like(labels, index)
        torchs = torch.nn.CrossEntropyLoss(reduction=reduction, ignore_index=index)
        actual, expected = (
            value_and_gradient(x, scores.nan_to_num(), nothing) for x in (loss, torchs)
        )
        assert_close(actual, expected, equal_nan=True)


@pytest.mark.parametrize("name", [name for name in MULTICLASS if "critical" not in name])
def test_no_reduction_gives_each_row_its_own_loss(name):
    (scores, labels), weights = batch(name, (2, 3)), torch.rand(2, 3)
    labels[0, 0] = -100
    values = rebuilt(name, reduction="none")(scores.requires_grad_(), labels)
    rows = zip(scores.view(6, 1, -1)[1:], labels.view(6, 1)[1:], strict=True)
    expected = torch.stack([torch.tensor(0.0), *(LOSSES[name](*row) for row in rows)]).view(2, 3)
    assert_close(values, expected)
    assert_close(*(torch.autograd.grad((weights * x).sum(), scores) for x in (values, expected)))


@pytest.mark.parametrize("name", MULTICLASS)
def test_a_loss_pickled_without_the_newer_settings_works(name):
    inputs, old = batch(name), copy.deepcopy(LOSSES[name])
    del old.reduction, old.ignore_index
    assert_close(pickle.loads(pickle.dumps(old))(*inputs), LOSSES[name](*inputs))


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("name", MULTICLASS)
def test_masked_classes_are_as_good_as_absent(name):
    scores, labels = batch(name)
    value, gradient = value_and_gradient(LOSSES[name], scores, labels)
    counts = COUNTS + [COUNTS[-1]] * 3
    base = losses.LDAMLoss(counts) if name == "critical_ldam" else None
    loss = rebuilt(name, class_counts=counts, base=base)
    padded = F.pad(scores, (0, 3), value=-torch.inf)
    assert_close(value_and_gradient(loss, padded, labels), (value, F.pad(gradient, (0, 3))))


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("name", [name for name in MULTICLASS if hasattr(LOSSES[name], "k")])
def test_a_row_with_fewer_than_k_classes_costs_nothing(name):
    scores, labels = batch(name, (5,))
    value, gradient = value_and_gradient(LOSSES[name], scores[3:], labels[3:])
    labels[:3] = torch.tensor([0, 1, 0])
    scores[:2, 4:] = scores[2, 1:] = -torch.inf
    expected = 0.4 * value, 0.4 * F.pad(gradient, (0, 0, 3, 0))
    assert_close(value_and_gradient(LOSSES[name], scores, labels), expected)


@pytest.mark.parametrize("name", MULTICLASS)
def test_finite_where_only_the_label_is_present(name):
    labels = torch.arange(3)
    results = value_and_gradient(LOSSES[name], F.one_hot(labels, CLASSES).log(), labels)
    assert all(result.isfinite().all() for result in results)


@pytest.mark.parametrize("k", [3, 22])
def test_marginals_of_few_present_classes_are_one(k):
    is_present = torch.arange(CLASSES) < torch.tensor([[1], [k - 1], [k]])
    scores = torch.randn(3, CLASSES).masked_fill(~is_present, -torch.inf)
    assert_close(losses.topk_marginals(scores, k), is_present.float())


@every_loss
def test_cosine_losses_refuse_other_scores(name):
    scores, labels = batch(name)
    loss = LOSSES[name]
    assert loss.expects_cosine == (name in COSINE)
    if name in COSINE:
        with pytest.raises(ValueError, match="CosineHead"):
            call(loss, 3 * scores, labels)
        assert call(unchecked(loss), 3 * scores, labels).isfinite()


@pytest.mark.parametrize("name", BINARY)
def test_binary_inputs(name):
    loss, (scores, labels) = LOSSES[name], batch(name)
    expected = call(loss, scores, labels)
    for dtype in (torch.bool, torch.uint8, torch.bfloat16, torch.float64):
        assert call(loss, scores[:, 0], labels.to(dtype)) == expected
    for wrong in (2 * labels - 1, labels / 2):
        with pytest.raises(ValueError, match="must be 0 or 1"):
            call(loss, scores, wrong)
    with pytest.raises(ValueError, match="one score for each label"):
        call(loss, scores.expand(12, 2), labels)
    with pytest.raises(ValueError, match="at least one row"):
        call(loss, scores[:0], labels[:0])
    with pytest.raises(TypeError, match=r"\(scores, labels\)"):
        call(loss, labels, scores)
    if not isinstance(loss, losses.BinaryLoss):
        with pytest.raises(ValueError, match="ambiguous"):
            call(loss, scores, labels[:, None])


@pytest.mark.parametrize("name", MULTICLASS)
def test_multiclass_inputs(name):
    loss, (scores, labels) = LOSSES[name], batch(name)
    assert_close(loss(scores, labels.int()), loss(scores, labels))
    for label in (-1, CLASSES):
        with pytest.raises(ValueError, match="from 0 to 23"):
            loss(scores, torch.full_like(labels, label))
    with pytest.raises(TypeError, match="class indices"):
        loss(scores, labels.float())
    with pytest.raises(ValueError, match="Scores have shape"):
        loss(scores, labels[:, None])
    with pytest.raises(ValueError, match="binary loss"):
        loss(scores[:, :1], labels)
    if hasattr(loss, "k"):
        with pytest.raises(ValueError, match="Lower k"):
            loss(scores[:, : loss.k], labels)
    if list(loss.buffers()):
        with pytest.raises(ValueError, match="class_counts has 24"):
            loss(scores[:, :-1], labels)


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (losses.DeepTopPushLoss, {"surrogate": "ramp"}, "surrogate must be one of 'hinge'"),
        (losses.PatMatNPLoss, {"fpr": 5}, "fpr must be .* at most 1"),
        (losses.PatMatNPLoss, {"fpr": 0, "quantile": "surrogate"}, "not defined at fpr=0"),
        (losses.RecAtKLoss, {"pos_fraction": 1}, "pos_fraction"),
        (losses.PrecAtRecLoss, {"tpr": float("nan")}, "tpr"),
        (losses.TopPushKLoss, {"k": 2.5}, "k must be an integer"),
        (losses.SmoothTopKLoss, {"tau": 0}, "tau must be .* above 0"),
        (losses.SmoothTopKLoss, {"reduction": None}, "reduction must be one of 'mean'"),
        (losses.FocalLoss, {"ignore_index": 1.0}, "ignore_index must be an integer"),
        (losses.MultiClassRankRegLoss, {"critical_class": 0, "reduction": "none"}, "other rows"),
        (losses.NoisedTopKLoss, {"n_samples": 0}, "n_samples"),
        (losses.NoisedTopKLoss, {"n_samples": 10**6}, "over the limit of 1,000"),
        (losses.NoisedTopKLoss, {"generator": 0}, "torch.Generator"),
        (losses.LDAMLoss, {"class_counts": [3, -1]}, "not negative"),
        (losses.LogitAdjustedLoss, {"class_counts": {0: 3, 1: 1}}, "bincount"),
        (losses.BinaryLoss, {"kind": "s_ml", "gamma": 1}, "gamma does not apply"),
        (losses.BinaryLoss, {"kind": "w_bce"}, "needs class_counts"),
        (losses.BinaryLoss, {"kind": "w_bce", "class_counts": (3, 0)}, "two positive numbers"),
        (losses.RankRegLoss, {"base": "bce"}, "instance of a loss module"),
        (losses.RankRegLoss, {"base": torch.nn.BCEWithLogitsLoss(reduction="none")}, "scalar"),
        (losses.RankRegLoss, {"buffer_in_base": "no"}, "True or False"),
        (losses.ALMLoss, {"n_rows": 5, "mu": 2}, "max_mu must be .* at least 2"),
    ],
)
def test_bad_settings(cls, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cls(**settings)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [x for x in BINARY if not x.startswith(("binary", "alm"))])
def test_multi_label_scores_warn_until_they_are_transposed(name):
    scores, labels = torch.rand(256, 4), torch.randint(2, (256, 4))
    with pytest.warns(UserWarning, match=r"256 separate batches of 4 rows.*scores\.T") as caught:
        as_given = LOSSES[name](scores, labels)
    assert len(caught) == 1
    assert_close(LOSSES[name](scores.unsqueeze(-1), labels), as_given)
    each = [LOSSES[name](scores[:, j], labels[:, j]) for j in range(4)]
    assert_close(LOSSES[name](scores.T, labels.T), torch.stack(each).mean())


@pytest.mark.parametrize("name", [name for name in losses.__all__ if name.endswith("Loss")])
def test_the_docstring_names_relatives_and_sources(name):
    assert {"See Also", "References"} <= set(inspect.getdoc(getattr(losses, name)).splitlines())
