import numpy as np
import pytest
import torch

from sktop.sampling import CarriedThresholdRow, PositiveBuffer


def test_the_threshold_row_is_a_row_of_the_data_and_stays_while_it_is_on_top():
    memory = CarriedThresholdRow()
    memory.update([10, 11, 12], torch.tensor([[9.0], [1.0], [2.0]], requires_grad=True), [1, 0, 0])
    assert memory.rows.tolist() == [12]
    memory.update([20, 21, 12], [0.0, 1.0, 1.5], [0, 0, 0])
    assert memory.rows.tolist() == [12]
    memory.update([30, 31, 12], [0.0, 1.0, 0.5], [0, 0, 0])
    assert memory.rows.tolist() == [31]


def test_a_batch_of_positives_carries_nothing():
    memory = CarriedThresholdRow()
    memory.update([1, 2], [0.0, 1.0], [1, 1])
    assert len(memory.rows) == 0


@pytest.mark.parametrize(("policy", "kept"), [("max", {1, 3}), ("min", {1, 2}), ("fifo", {2, 3})])
def test_a_newcomer_replaces_the_row_that_the_policy_names(policy, kept):
    buffer = PositiveBuffer(3, policy, rows=[1, 2, 3])
    buffer.update([7, 8, 1, 2, 3], [99.0, 0.0, 0.5, 0.9, 0.1], [1, 0, 1, 1, 1])
    assert set(buffer.rows) == kept | {7}


def test_the_buffer_fills_up_and_holds_no_row_twice():
    buffer = PositiveBuffer(3)
    buffer.update([5, 5, 6], [0.0, 0.0, 0.0], [1, 1, 0])
    buffer.update([5, 8, 5], [0.0, 0.0, 0.0], [1, 1, 1])
    assert buffer.rows.tolist() == [5, 8]
    buffer.update([1, 2, 3, 4, 5, 8], np.zeros(6), np.ones(6))
    assert buffer.rows.tolist() == [2, 3, 4]
    restored = PositiveBuffer(3)
    restored.load_state_dict(buffer.state_dict())
    assert restored.rows.tolist() == [2, 3, 4]


def test_forgetting_to_append_the_buffer_is_an_error():
    with pytest.raises(ValueError, match="must end with the buffer's rows"):
        PositiveBuffer(rows=[4]).update([1, 2], [0.0, 0.0], [1, 0])
    with pytest.raises(ValueError, match="one entry for each row"):
        CarriedThresholdRow().update([1, 2], [0.0], [1, 0])
