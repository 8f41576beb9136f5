"""Drawing the rows that set a threshold, or one for each segment."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sktop.data.dataset import Data
from sktop.data.rows import Indices
from sktop.data.segments import NO_SEGMENT, rows_by_segment
from sktop.thresholds import draw_holdout

if TYPE_CHECKING:
    from sktop.goals.threshold import ThresholdGoal


@dataclass
class Drawing:
    """Each segment that can spare rows gives its own, and the other rows give theirs as one."""

    goal: "ThresholdGoal"
    data: Data
    rng: np.random.Generator

    def rows(self) -> Indices:
        """Return the sorted rows to hold out."""
        data = self.data
        if data.segments is None:
            return self._draw(data.active)
        by_code = rows_by_segment(data.segments.codes[data.active])
        parts = [data.active[rows] for code, rows in by_code.items() if code != NO_SEGMENT]
        if not (parts := list(filter(self._can_spare, parts))):
            return self._draw(data.active)
        rest = np.setdiff1d(data.active, np.concatenate(parts), assume_unique=True)
        parts += [rest] if self._can_spare(rest) else []
        if data.groups is None:
            return np.sort(np.concatenate(list(map(self._draw, parts))))
        # A group may span segments, and draws for each would add up. So one serves them all.
        share = max(len(self._draw(rows)) / len(self._counted(rows)) for rows in parts)
        counted = self._counted(data.active)
        ids = np.unique(data.groups[counted])
        chosen = self.rng.choice(ids, int(np.ceil(min(share, 0.5) * len(ids))), replace=False)
        return counted[np.isin(data.groups[counted], chosen)]

    def _counted(self, rows: Indices) -> Indices:
        return rows[self.goal.target.counts(self.data.codes[rows] == self.goal.positive)]

    def _can_spare(self, rows: Indices) -> bool:
        data, is_positive = self.data, self.data.codes[rows] == self.goal.positive
        return self.goal.can_spare(is_positive, data.weights_of(rows), data.groups_of(rows))

    def _draw(self, rows: Indices) -> Indices:
        goal, weights, groups = self.goal, self.data.weights_of(rows), self.data.groups_of(rows)
        is_positive = self.data.codes[rows] == goal.positive
        size_of = goal.holdout_size(is_positive, groups)
        return rows[draw_holdout(goal.target, is_positive, weights, self.rng, groups, size_of)]
