"""The kinds of column that only saved models have. This file is imported when one is loaded."""

from functools import cached_property

from sktop.data.categories import UNSEEN, Categories, spell_interval
from sktop.data.column import NUMBERS, Column, spell
from sktop.data.text import Text
from sktop.data.words import TOKEN


class ExactCategories(Categories):
    """The categories of format 1, which match by one exact spelling only."""

    tag = "exact_categories"

    def _spell(self, column: Column) -> list[str]:
        if column.holds(NUMBERS) and not column.is_category:
            return [spell(float(value)) for value in column.values]
        return [str(x) if isinstance(x, bytes) else spell(x) for x in column.values]

    def _match(self, name: str, column: Column) -> float:
        if column.holds(str):
            return UNSEEN
        return self._index(spell_interval).get(spell_interval(name), UNSEEN)


class CasedText(Text):
    """The text of formats 2 and 3, whose words match only in the cases that an ONNX file knows."""

    tag = "free_text"

    def _find_words(self, text: str) -> list[int]:
        return [self._known[token] for token in TOKEN.findall(text) if token in self._known]

    _known = cached_property(Text._word_spellings)
