"""Splitting strings into words, and the test of whether a column's words tell its labels."""

import re
import unicodedata

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from sktop.typing import Indices, Mask

# With plain ranges in place of \w, Python and onnxruntime's Tokenizer find the same tokens, and a
# combining mark stays in its word. The gaps are the punctuation of Armenian, Arabic and Devanagari.
_LETTERS = (
    "0-9A-Za-z\u00c0-\u0588\u0591-\u05ff\u0620-\u06d3\u06d5-\u0963\u0966-\u0dff"
    "\u10a0-\u135f\u1e00-\u1fff\u200c\u200d\uac00-\ud7a3"
)
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff"
_EMOJI = "\u2600-\u27bf\u2b50\U0001f300-\U0001faff"
TOKEN = re.compile(f"[{_LETTERS}]+|[{_UNSPACED}{_EMOJI}]")
_SMOOTHING = 10  # a word's mean label is drawn to the overall mean as if by so many texts
_MAX_CLASSES = 30


def split_words(text: str) -> list[str]:
    """Return a text's words in lower case, with each accent in one form."""
    return TOKEN.findall(unicodedata.normalize("NFC", text).lower())


def word_evidence(holds: sparse.csr_array, labels: Indices, half: Mask, is_tested: Mask) -> float:
    """Return by how many standard errors words predict the labels better than chance.

    A text's score for a class is the sum of its words' smoothed mean labels, which are learnt on
    the other half of the texts. Each common class gets the AUC of that score against the rest.
    The result is the best class's, or that of all classes together if it is higher.

    Parameters
    ----------
    holds : sparse matrix of shape (texts, words)
        One where a text holds a word.
    labels : ndarray of int
    half, is_tested : ndarray of bool
        Which texts are in the first half, and which count in the AUC.
    """
    sizes = np.bincount(labels[is_tested])
    classes = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MAX_CLASSES)]
    if len(classes) < 2 or half.all() or not half.any():
        return 0.0
    is_class = labels[:, None] == classes
    scores = np.zeros(is_class.shape)
    for learnt in (half, ~half):
        sums = holds[learnt].T @ (is_class[learnt] - is_class[learnt].mean(axis=0))
        n_texts = holds[learnt].sum(axis=0)
        scores[~learnt] = holds[~learnt] @ (sums / (n_texts[:, None] + _SMOOTHING))
    # The Mann-Whitney test, whose variance is that of a random draw of ranks.
    ranks = rankdata(scores[is_tested].round(9), axis=0)
    n, n_in_class = len(ranks), sizes[classes]
    excess = np.sum((ranks - (n + 1) / 2) * is_class[is_tested], axis=0)
    variance = ranks.var(axis=0) * n_in_class * (n - n_in_class) / (n - 1)
    z = excess / np.sqrt(np.maximum(variance, 1e-9))
    # The last of k classes says nothing new, so for two classes both figures are the same.
    return float(max(z.max(), z.mean() * np.sqrt(len(z) - 1)))
