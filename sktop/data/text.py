"""Columns of free text, which become TF-IDF features of their words."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from sktop.data.categories import is_storable, spell
from sktop.data.frames import Column
from sktop.data.numbers import NUMBERS
from sktop.typing import Floats, Indices

MAX_WORDS = 20_000
# With plain ranges in place of \w, Python and onnxruntime's Tokenizer find the same tokens, and a
# combining mark stays in its word. The gaps are the punctuation of Armenian, Arabic and Devanagari.
_LETTERS = (
    "0-9A-Za-z\u00c0-\u0588\u0591-\u05ff\u0620-\u06d3\u06d5-\u0963\u0966-\u0dff"
    "\u10a0-\u135f\u1e00-\u1fff\u200c\u200d\uac00-\ud7a3"
)
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff"
_EMOJI = "\u2600-\u27bf\u2b50\U0001f300-\U0001faff"
TOKEN_PATTERN = f"[{_LETTERS}]+|[{_UNSPACED}{_EMOJI}]"
_TOKEN = re.compile(TOKEN_PATTERN)
# A word between spaces and without a digit, or a character of a script that has no spaces.
_PLAIN_WORD = re.compile(rf"[{_UNSPACED}]|(?<!\S)[^\W\d_][^\s\d]*(?!\S)")
# Names of people and products have about two words, and the titles of reviews three.
_MIN_MEAN_WORDS = 2.5
_SAMPLE_SIZE = 500


@dataclass
class FreeText:
    """Sentences, whose words are weighted as by ``TfidfVectorizer(sublinear_tf=True)``.

    Attributes
    ----------
    words : list of str
        The sorted vocabulary, in lower case.
    idf : list of float
        Each word's inverse document frequency.
    aliases : list of str
        Spellings in mixed case, such as iPhone, that are common enough to store.
    """

    words: list[str]
    idf: list[float]
    aliases: list[str]

    @classmethod
    def learn(cls, column: Column, training: Indices, groups: Indices | None) -> Self | None:
        """Return the kind if the values seldom repeat and have several words, or else None."""
        # A spreadsheet gives a cell that holds only digits as a number.
        if column.is_category or not column.holds((str, *NUMBERS)):
            return None
        counts, training = column.counts(training), training[column.codes[training] >= 0]
        codes, groups = column.codes[training], None if groups is None else groups[training]
        # Values that two thirds of the rows could keep as categories are categories.
        if counts[is_storable(codes, len(counts), groups)].sum() >= counts.sum() * 2 / 3:
            return None
        texts = column.values[counts > 0]
        sample = map(spell, texts[:: len(texts) // _SAMPLE_SIZE + 1])
        if np.mean([len(_PLAIN_WORD.findall(text[:200])) for text in sample]) < _MIN_MEAN_WORDS:
            return None
        tokens = [_TOKEN.findall(spell(text)) for text in column.values]
        words, n_rows = _common_tokens(tokens, codes, groups, str.lower)
        if not words:
            return None
        idf = np.log((1 + len(codes)) / (1 + n_rows)) + 1
        usual, known = _usual_spellings(words), set(words)
        spellings, _ = _common_tokens(tokens, codes, groups, str)
        aliases = [x for x in spellings if x not in usual and x.lower() in known]
        return cls(words, idf.tolist(), aliases)

    @cached_property
    def index(self) -> dict[str, int]:
        """Each known spelling's position in `words`.

        ONNX can lower the case only through the machine's locale, so both sides look tokens up.
        """
        index = _usual_spellings(self.words)
        return index | {alias: index[alias.lower()] for alias in self.aliases}

    def encode(self, column: Column) -> Floats:
        """Return each text's length, which is no feature, but shows a feed that has broken."""
        return column.per_row([len(spell(text).strip()) or np.nan for text in column.values])

    def tfidf(self, column: Column) -> sparse.csr_array:
        """Return the features, of shape (rows, words). A row without a known word is all zero."""
        index = self.index
        found = [
            [index[x] for x in _TOKEN.findall(spell(text)) if x in index] for text in column.values
        ]
        starts = np.cumsum([0, *map(len, found), 0])  # a last, empty row stands for missing values
        positions = np.fromiter(chain.from_iterable(found), np.int64, starts[-1])
        shape = len(found) + 1, len(self.words)
        features = sparse.csr_array((np.ones(len(positions)), positions, starts), shape)
        features.sum_duplicates()
        features.data = (1 + np.log(features.data)) * self._idf[features.indices]
        return normalize(features)[column.codes]

    @cached_property
    def _idf(self) -> Floats:
        return np.array(self.idf)


def _usual_spellings(words: list[str]) -> dict[str, int]:
    cases = (str.upper, str.capitalize, str)
    return {case(word): position for case in cases for position, word in enumerate(words)}


def _common_tokens(
    tokens: list[list[str]], codes: Indices, groups: Indices | None, case: Callable[[str], str]
) -> tuple[list[str], Indices]:
    """Return the commonest tokens that may be stored, sorted, with how many rows hold each.

    `tokens` has those of each distinct text, and `codes` has each row's text.
    """
    # The empty token keeps the vectorizer from refusing texts without any other.
    vectorizer = CountVectorizer(analyzer=lambda text: ["", *map(case, text)])
    rows, positions = vectorizer.fit_transform(tokens)[codes].nonzero()
    found = vectorizer.get_feature_names_out()
    n_rows = np.bincount(positions, minlength=len(found))
    n_rows *= is_storable(positions, len(found), None if groups is None else groups[rows])
    n_rows[found == ""] = 0
    kept = np.sort(np.argsort(-n_rows, kind="stable")[: min(np.count_nonzero(n_rows), MAX_WORDS)])
    return found[kept].tolist(), n_rows[kept]
