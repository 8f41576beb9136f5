"""The order of a fit's stages. A stage is the training by one objective.

"auto" has two: a cross-entropy warm-up, and then the objective that suits the goal. The warm-up may
take half of the epochs. If it needs more, it gets those that the second stage leaves.
"""

from dataclasses import dataclass

# For each phase of a fit: its stage, and the phase that follows once it has stalled.
_PHASES = {
    "warm-up": (0, "second"),
    "second": (1, None),
    "second, after an unfinished warm-up": (1, "first"),
    "first": (0, None),
}


@dataclass
class Stages:
    """Where a fit stands. One with a single objective is in the phase "first" throughout."""

    phase: str
    has_stalled: bool = False  # in this phase, by early stopping
    is_stopped: bool = False  # for good, by a callback

    @property
    def current(self) -> int:
        return _PHASES[self.phase][0]

    @property
    def are_finished(self) -> bool:
        return self.is_stopped or (self.has_stalled and _PHASES[self.phase][1] is None)

    def advance(self, *, is_past_half: bool) -> bool:
        """Go on to the next phase if that is due before an epoch, and return whether it was."""
        following = _PHASES[self.phase][1]
        if self.has_stalled and following:
            self.phase, self.has_stalled = following, False
        elif self.phase == "warm-up" and is_past_half:
            self.phase = "second, after an unfinished warm-up"
        else:
            return False
        return True
