import pickle
import uuid

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from scipy import sparse
from scipy.stats import mannwhitneyu, norm
from sklearn.feature_extraction.text import TfidfVectorizer

from sktop.data import TableEncoder
from sktop.data.words import TOKEN, word_evidence

WORDS = ["parcel", "late", "card", "lost", "refund", "thanks", "never", "again", "iPhone", "Café"]


def learn(values, groups=None):
    return TableEncoder({"x": "text"}).fit(pd.DataFrame({"x": values}), groups=groups)


def weights(encoder, values):
    return encoder.transform(pd.DataFrame({"x": values}))[:, 1:]


def remarks(n, words=WORDS, space=" "):
    rng = np.random.default_rng(0)
    return [space.join(rng.choice(words, rng.integers(3, 9))) + "!" for _ in range(n)]


def test_features_are_those_of_scikit_learn():
    texts = [*remarks(200), "REFUND rare, Refund", "rare words"]
    encoder = pickle.loads(pickle.dumps(learn(texts)))
    reference = TfidfVectorizer(sublinear_tf=True, min_df=3).fit(texts)
    assert encoder.words == {0: reference.get_feature_names_out().tolist()}
    assert_allclose(weights(encoder, texts), reference.transform(texts).toarray())


def test_cells_without_a_known_word_are_zero():
    features = weights(learn([None, *remarks(50)]), [None, "", "pigeon", "late", None])
    assert_array_equal(features.sum(axis=1), [0, 0, 0, 1, 0])


def test_a_word_matches_in_any_case_and_form():
    encoder = learn(remarks(50))
    assert_array_equal(weights(encoder, ["LAte cAFE\u0301"]), weights(encoder, ["late café"]))
    assert np.count_nonzero(weights(encoder, ["late café"])) == 2


N = 1500
rng = np.random.default_rng(0)
LABELS = rng.random(N) < 0.2


def with_sign(sign, others, space):
    return [space.join([*rng.choice(others, 4), *[sign] * int(x)]) for x in LABELS]


def words_beside_a_number(values, labels=LABELS, groups=None):
    X = pd.DataFrame({"x": values, "n": np.arange(len(values))})
    return TableEncoder().fit(X, labels, groups).words.get(0, [])


@pytest.mark.parametrize(
    ("values", "word"),
    [
        (np.where(rng.random(N) < 0.7, "N/A", with_sign("stolen", WORDS, " ")), "stolen"),
        (with_sign("vpn", WORDS, ","), "vpn"),
        (with_sign("E11", [f"I{i}" for i in range(30)], " "), "e11"),
        (with_sign("99", list(map(str, range(30))), " "), "99"),
        ([f"u{i}@{'spam' if x else 'mail'}.com" for i, x in enumerate(LABELS)], "spam"),
    ],
)
def test_words_that_tell_the_labels_are_used(values, word):
    assert word in words_beside_a_number(values)


@pytest.mark.filterwarnings("ignore:Nothing could be used")
@pytest.mark.parametrize(
    "values",
    [
        remarks(N),
        pd.Categorical(with_sign("stolen", WORDS, " ")),
        [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(N)],
        [f"CUST-{i:06}" for i in range(N)],
    ],
)
def test_other_words_are_not(values):
    assert words_beside_a_number(values) == []


@pytest.mark.filterwarnings("ignore:Nothing could be used")
def test_a_word_that_only_names_a_group_is_no_help():
    groups = np.arange(N) % 30
    values = [f"shop{group} order{row}" for row, group in enumerate(groups)]
    assert words_beside_a_number(values, groups < 9)
    assert not words_beside_a_number(values, groups < 9, groups)


def test_words_may_help_many_small_classes_or_only_one():
    labels = np.arange(N) % 300
    assert words_beside_a_number([f"topic{x} n{i}" for i, x in enumerate(labels)], labels)
    labels = np.arange(N) % 25
    assert words_beside_a_number([f"{x == 3} n{i}" for i, x in enumerate(labels)], labels)


def test_the_evidence_is_that_of_the_mann_whitney_test():
    holds = (np.arange(N) % 10 < 3 + 2 * LABELS).astype(float)
    # With one word and equal halves, a text's score follows whether it holds the word.
    holds, labels, half = np.tile(holds, 2), np.tile(LABELS, 2), np.repeat([True, False], N)
    found = word_evidence(sparse.csr_array(holds[:, None]), labels.astype(int), half, half)
    test = mannwhitneyu(holds[half & labels], holds[half & ~labels], use_continuity=False)
    assert found == pytest.approx(norm.isf(test.pvalue / 2))


def test_values_that_repeat_are_categories_beside_the_words():
    encoder = learn([*remarks(50), *["N/A"] * 4, *["n/a"] * 3])
    assert (encoder.categories, encoder.holding("codes").tolist()) == ([["N/A"]], [0])
    assert encoder.transform(pd.DataFrame({"x": ["n/a", "late"]}))[:, 0].tolist() == [0, -1]


def test_a_table_of_nothing_but_text_keeps_its_words():
    assert TableEncoder().fit(pd.DataFrame({"x": remarks(50)})).words[0]
    assert not TableEncoder().fit(pd.DataFrame({"x": remarks(20) * 5})).words


def test_a_cell_of_digits_is_text_like_the_others():
    encoder = learn([404, "404!", "a 404", *remarks(50)])
    assert weights(encoder, [404.0])[0].tolist() == [x == "404" for x in encoder.words[0]]


def test_a_script_without_spaces_is_split_into_characters():
    assert learn(remarks(100, list("包裹迟到退款👍"), "")).words[0] == sorted("包裹迟到退款👍")


def test_nothing_personal_is_stored():
    texts = [f"{text} Smith" if row < 4 else text for row, text in enumerate(remarks(200))]
    assert "smith" in learn(texts).words[0]
    assert "smith" not in learn(texts, groups=np.arange(200) // 2).words[0]
    phones = [f"{text} 5550100" for text in texts[:6]] + ["ring 5550100 now"] * 6
    encoder = learn([*texts, *phones, *["Zebedee rang"] * 9, "Zebedee"])
    assert b"5550100" not in pickle.dumps(encoder)
    assert "zebedee" not in encoder.words[0]


def test_the_vocabulary_keeps_the_commonest_words(monkeypatch):
    monkeypatch.setattr("sktop.data.text.MAX_WORDS", 1)
    assert learn([f"{text} please" for text in remarks(100)]).words[0] == ["please"]


def test_onnxruntime_finds_the_same_tokens():
    node = helper.make_node(
        "Tokenizer",
        ["text"],
        ["tokens"],
        domain="com.microsoft",
        tokenexp=TOKEN.pattern,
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
    assert [TOKEN.findall(text) for text in cases] == list(cases.values())
