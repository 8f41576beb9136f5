import json
import re
from dataclasses import asdict

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from sklearn.feature_extraction.text import TfidfVectorizer

from sktop.data.frames import open_table
from sktop.data.rows import as_rows
from sktop.data.text import TOKEN_PATTERN, FreeText

WORDS = ["parcel", "late", "card", "lost", "refund", "thanks", "never", "again", "iPhone", "Café"]


def column(values):
    return open_table(as_rows(pd.DataFrame({"x": values}))).column(0)


def learn(values, groups=None):
    return FreeText.learn(column(values), np.arange(len(values)), groups)


def remarks(n, words=WORDS, space=" "):
    rng = np.random.default_rng(0)
    return [space.join(rng.choice(words, rng.integers(3, 9))) + "!" for _ in range(n)]


def test_features_are_those_of_scikit_learn():
    texts = [*remarks(200), "REFUND rare, Refund", "rare words"]
    kind = FreeText(**json.loads(json.dumps(asdict(learn(texts)))))
    reference = TfidfVectorizer(sublinear_tf=True, min_df=3).fit(texts)
    assert kind.words == reference.get_feature_names_out().tolist()
    assert_allclose(kind.tfidf(column(texts)).toarray(), reference.transform(texts).toarray())


def test_cells_without_a_known_word_are_zero():
    features = learn([None, *remarks(50)]).tfidf(column([None, "", "pigeon", "late", None]))
    assert_array_equal(features.sum(axis=1), [0, 0, 0, 1, 0])


@pytest.mark.parametrize(
    "values",
    [
        remarks(20) * 5,
        pd.Categorical(remarks(100)),
        [f"{first} {last}" for first in WORDS for last in WORDS],
        [f"user{i}@example.com" for i in range(100)],
        [f"4D SUV {i}.2L LS" for i in range(100)],
        [None] * 5,
    ],
)
def test_categories_and_identifiers_are_no_free_text(values):
    assert learn(values) is None


def test_a_cell_of_digits_is_text_like_the_others():
    kind = learn([404, 404, 404.0, *remarks(50)])
    assert kind.tfidf(column([404.0])).toarray()[0].tolist() == [x == "404" for x in kind.words]


def test_a_script_without_spaces_is_split_into_characters():
    assert learn(remarks(100, list("包裹迟到退款👍"), "")).words == sorted("包裹迟到退款👍")


def test_no_word_of_fewer_than_three_groups_is_stored():
    texts = [f"{text} Smith" if row < 4 else text for row, text in enumerate(remarks(200))]
    assert "smith" in learn(texts).words
    assert "smith" not in learn(texts, groups=np.arange(200) // 2).words


def test_the_vocabulary_keeps_the_commonest_words(monkeypatch):
    monkeypatch.setattr("sktop.data.text.MAX_WORDS", 1)
    assert learn([f"{text} please" for text in remarks(100)]).words == ["please"]


def test_onnxruntime_finds_the_same_tokens():
    node = helper.make_node(
        "Tokenizer",
        ["text"],
        ["tokens"],
        domain="com.microsoft",
        tokenexp=TOKEN_PATTERN,
        mark=0,
        mincharnum=1,
        pad_value="#",
    )
    ends = [
        [helper.make_tensor_value_info(x, TensorProto.STRING, None)] for x in ("text", "tokens")
    ]
    model = helper.make_model(
        helper.make_graph([node], "tokens", *ends),
        opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)],
        ir_version=9,
    )
    cases = {
        "Can't pay: 3x £20…": ["Can", "t", "pay", "3x", "20"],
        "Привет,\nCafé 退款👍 ok": ["Привет", "Café", "退", "款", "👍", "ok"],
        "किताबें हैं। cafe\u0301 தமிழ்": ["किताबें", "हैं", "cafe\u0301", "தமிழ்"],
        "كَتَبَ، می\u200cروم؟ שָׁלוֹם ไป": ["كَتَبَ", "می\u200cروم", "שָׁלוֹם", "ไ", "ป"],
        "": [],
    }
    session = onnxruntime.InferenceSession(model.SerializeToString())
    [padded] = session.run(None, {"text": np.array(list(cases), dtype=object)})
    assert [[x for x in row if x != "#"] for row in padded] == list(cases.values())
    assert [re.findall(TOKEN_PATTERN, text) for text in cases] == list(cases.values())
