"""The families of the built-in network's features. To add one, write its class and list it here."""

from sktop.learners.table.families.base import DerivedColumns, Family
from sktop.learners.table.families.bins import QuantileBins, SupervisedBins, TwoValued
from sktop.learners.table.families.cycles import Cycles
from sktop.learners.table.families.one_hot import OneHot
from sktop.learners.table.families.pairs import Pairs
from sktop.learners.table.families.smooth import Smooth, VectorValues
from sktop.learners.table.families.target_encoding import TargetEncoding

DERIVED: tuple[type[DerivedColumns], ...] = (Cycles, Pairs)
# In the order of the features. Each network reads one range of them, so equal forms are adjacent.
FAMILIES: tuple[type[Family], ...] = (
    SupervisedBins,
    QuantileBins,
    TwoValued,
    OneHot,
    TargetEncoding,
    Smooth,
    VectorValues,
)
