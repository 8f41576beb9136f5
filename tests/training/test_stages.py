"""The order of the stages, and when a network stops."""

import pytest
from torch import nn

from sktop.training.stages import Stages
from sktop.training.stopping import EarlyStopping


@pytest.mark.parametrize(
    ("start", "stalls_after", "expected"),
    [
        ("warm-up", (), "00001111"),
        ("warm-up", (2, 3), "001"),
        ("warm-up", (4, 6), "000011"),
        ("warm-up", (5,), "00001000"),
        ("warm-up", (5, 7), "0000100"),
        ("first", (6,), "000000"),
    ],
)
def test_each_of_eight_epochs_gets_its_stage(start, stalls_after, expected):
    stages, found = Stages(start), ""
    while len(found) < 8 and not stages.are_finished:
        stages.advance(is_past_half=len(found) >= 4)
        found += str(stages.current)
        stages.has_stalled = len(found) in stalls_after
    assert found == expected


def test_a_tiny_gain_is_kept_but_does_not_renew_the_patience():
    stopping, network, running = EarlyStopping(), nn.Linear(1, 1), []
    for step, error in enumerate([0.5, 0.4, 0.3999, 0.45]):
        nn.init.constant_(network.bias, step)
        stopping.keep_if_best(network, error, "cross_entropy")
        stopping.stop_if_stalled(error, step, patience=2, least_gain=0.0)
        running.append(stopping.is_running)
    assert running == [True, True, True, False]
    assert stopping.best_weights["bias"] == 2
