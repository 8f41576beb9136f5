"""Every released name and argument is still there."""

import json

import pytest

from tests.saved.interface import FOLDER, interface


def breaks(released, now):
    """Return whether some call that suited the released arguments would not suit these."""
    by_position = [x.rstrip("=") for x in released if not x.startswith("*")]
    moved = by_position != [x.rstrip("=") for x in now[: len(by_position)]]
    before, after = ({x.removeprefix("*, ") for x in own} for own in (released, now))
    lost = any(x not in after and f"{x}=" not in after for x in before)
    return moved or lost or any(x[-1] != "=" and x[0] != "*" for x in after - before)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("interface_*.json")), ids=lambda x: x.stem)
def test_released_calls_still_work(path):
    released, now = json.loads(path.read_text(encoding="utf-8")), interface()
    assert [name for name, x in released.items() if name not in now or breaks(x, now[name])] == []


def test_what_counts_as_a_break():
    released = ["X", "y=", "*, k="]
    assert not breaks(released, ["X=", "y=", "z=", "*, j=", "*, k=", "**more"])
    for now in (["y=", "X", "*, k="], ["X", "y", "*, k="], ["X", "y="], [*released, "*, j"]):
        assert breaks(released, now)
