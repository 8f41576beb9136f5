"""Columns of strings whose words are used, as TF-IDF features beside any categories."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from sktop.data.categories import UNSEEN, Categories, caseless_key
from sktop.data.column import Column
from sktop.data.kind import Content, Graph, TrainingRows
from sktop.data.missing import MISSING_IN_ONNX, is_blank
from sktop.data.privacy import MIN_COUNT, PERSONAL_WORD, is_storable
from sktop.data.rows import sample_of
from sktop.data.words import TOKEN, split_words, word_evidence
from sktop.typing import Floats, Indices

MAX_WORDS = 20_000
_MAX_ROWS = 200_000  # from which the vocabulary is learnt
# Real text, tags and codes reach 15 standard errors or more, and ids and categories at most 2.5.
_MIN_EVIDENCE = 4.0
_SEED = 0x5EED_7E87  # not 0, from which simulated labels are often drawn


@dataclass
class Text(Categories):
    """Strings whose words are weighted as by ``TfidfVectorizer(sublinear_tf=True)``.

    Values that repeat are categories too, whatever their case.

    Attributes
    ----------
    words : list of str
        The sorted vocabulary, in lower case.
    idf : list of float
        Each word's inverse document frequency.
    word_aliases : list of str
        The words' spellings in mixed case that fit saw, such as iPhone, for the ONNX file.
    """

    tag, name, has_sparse_block = "text", "text", True

    words: list[str] = field(default_factory=list)
    idf: list[float] = field(default_factory=list)
    word_aliases: list[str] = field(default_factory=list)

    @classmethod
    def learn_words(cls, column: Column, training: TrainingRows, *, if_useful: bool) -> Self | None:
        """Return the kind if any word may be stored.

        With `if_useful`, the words must also predict the labels of the values that are too rare
        to be categories.
        """
        is_rare = ~is_storable(column.codes[training.rows], len(column.values), training.groups)
        if if_useful and (training.all_labels is None or is_rare.sum() < _MIN_EVIDENCE**2):
            return None
        rows = training.rows[column.codes[training.rows] >= 0]
        rows = rows[sample_of(len(rows), _MAX_ROWS)]
        groups = None if training.all_groups is None else training.all_groups[rows]
        values, first, codes = np.unique(column.codes[rows], return_index=True, return_inverse=True)
        texts = [column.texts[i] for i in values]
        words, holds = _vocabulary(texts, codes, groups)
        if not words:
            return None
        if if_useful and training.all_labels is not None:
            # One row stands for each value, and the values of a group stay in one half.
            units = np.arange(len(values)) if groups is None else groups[first]
            half = np.random.default_rng(_SEED).random(units.max() + 1)[units] < 0.5
            labels = training.all_labels[rows[first]]
            if word_evidence(holds, labels, half, is_rare[values]) < _MIN_EVIDENCE:
                return None
        self = cls.learn(column, training, caseless_key)
        self.words = words
        self.idf = (np.log((1 + len(rows)) / (1 + holds.T @ np.bincount(codes))) + 1).tolist()
        seen = set(chain.from_iterable(map(TOKEN.findall, texts))).difference(
            self._word_spellings()
        )
        self.word_aliases = sorted(x for x in seen if x.lower() in self._positions)
        return self

    @property
    def content(self) -> Content:
        return "codes" if self.names else "nothing"

    def encode(self, column: Column) -> Floats:
        """Return each row's code, or without categories its length, which is no feature."""
        if self.names:
            return super().encode(column)
        return column.per_row([len(text.strip()) or np.nan for text in column.texts])

    def spellings(self) -> dict[str, float]:
        """Add each category as the manual's snippet for ONNX prepares a text."""
        prepared = {" ".join(name.lower().split()): code for code, name in enumerate(self.names)}
        return {**super().spellings(), **prepared}

    def _match(self, name: str, column: Column) -> float:
        """Ignore only case and spacing, so that an ONNX file can find the same categories."""
        return (
            math.nan
            if is_blank(name)
            else self._index(caseless_key).get(caseless_key(name), UNSEEN)
        )

    def block_names(self) -> list[str]:
        return self.words

    def block(self, column: Column) -> sparse.csr_array:
        """Return the words' weights. A row without a known word is all zero."""
        found = list(map(self._find_words, column.texts))
        starts = np.cumsum([0, *map(len, found), 0])  # a last, empty row stands for missing values
        positions = np.fromiter(chain.from_iterable(found), np.int64, starts[-1])
        shape = len(found) + 1, len(self.words)
        weights = sparse.csr_array((np.ones(len(positions)), positions, starts), shape)
        weights.sum_duplicates()
        weights.data = (1 + np.log(weights.data)) * self._idf[weights.indices]
        text_of = np.repeat(np.arange(shape[0]), np.diff(weights.indptr))
        weights.data /= np.sqrt(np.bincount(text_of, weights.data**2))[text_of]
        return weights[column.codes]

    def detail(self) -> str:
        return f"{len(self.words):,} words" + (f", {super().detail()}" if self.names else "")

    def is_usable(self) -> bool:
        return True

    def to_onnx(self, graph: Graph, name: str) -> str | None:
        if self.names:
            return super().to_onnx(graph, name)
        graph.input(name, object)
        return None

    def block_to_onnx(self, graph: Graph, name: str) -> str:
        is_filled = graph.look_up(name, dict.fromkeys(MISSING_IN_ONNX, 0.0), 1.0)
        second_axis, one = graph.constant([1]), graph.constant(1.0)
        counts = graph.count_tokens(name, TOKEN.pattern, self._word_spellings())
        counts = graph.op("Mul", counts, graph.op("Unsqueeze", is_filled, second_axis))
        # A count of 0 gives minus infinity here, and so a weight of 0.
        tf = graph.op("Max", graph.op("Add", graph.op("Log", counts), one), graph.constant(0.0))
        weights = graph.op("Mul", tf, graph.constant(self.idf))
        norms = graph.op("Sqrt", graph.op("ReduceSumSquare", weights, second_axis))
        return graph.op("Div", weights, graph.op("Max", norms, one))  # a norm is 0, or at least 1

    def _find_words(self, text: str) -> list[int]:
        positions = self._positions
        return [positions[word] for word in split_words(text) if word in positions]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {word: position for position, word in enumerate(self.words)}

    def _word_spellings(self) -> dict[str, int]:
        """Return each word's position by its likely cases, since ONNX cannot lower a text's."""
        cases = (str.upper, str.capitalize, str)
        usual = {case(word): j for case in cases for word, j in self._positions.items()}
        return usual | {alias: usual[alias.lower()] for alias in self.word_aliases}

    @cached_property
    def _idf(self) -> Floats:
        return np.array(self.idf)


def _vocabulary(
    texts: list[str], codes: Indices, groups: Indices | None
) -> tuple[list[str], sparse.csr_array]:
    """Return the commonest words that may be stored, sorted, and which of them each text holds.

    `texts` are distinct. `codes` and `groups` have each row's text and group.
    """
    # The empty word keeps the vectorizer from refusing texts without any other.
    vectorizer = CountVectorizer(analyzer=lambda text: ["", *split_words(text)], binary=True)
    holds = sparse.csr_array(vectorizer.fit_transform(texts))
    words = vectorizer.get_feature_names_out()
    may_store = holds.sum(axis=0) >= MIN_COUNT
    if groups is not None:
        rows, positions = holds[codes].nonzero()
        may_store &= is_storable(positions, len(words), groups[rows])
    n_rows = holds.T @ np.bincount(codes)
    commonest = np.flatnonzero(may_store)[np.argsort(-n_rows[may_store], kind="stable")]
    kept = [j for j in commonest if words[j] and not PERSONAL_WORD.search(words[j])]
    kept = sorted(kept[:MAX_WORDS])
    return words[kept].tolist(), holds[:, kept]
