"""Fine-tune a pretrained text encoder to suggest three modules for a described need.

The data is the sentences of the standard library's docstrings, labelled by module. This needs
``pip install transformers``, downloads 90 MB once, and raises OSError where it cannot.
"""

import importlib
import inspect
import re
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupShuffleSplit
from skorch.callbacks import LRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR
from transformers import AutoModel, AutoTokenizer

from sktop import TopKClassifier

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
MODULES = (
    *("argparse", "calendar", "difflib", "ftplib", "imaplib", "ipaddress"),
    *("logging", "mailbox", "smtplib", "statistics", "tarfile", "threading"),
)


class TextClassifier(nn.Module):
    """The backbone with all but its top layers frozen, and a new head on the mean token."""

    def __init__(self, n_outputs: int, n_trained_layers: int) -> None:
        super().__init__()
        self.backbone = AutoModel.from_pretrained(BACKBONE).requires_grad_(False)
        self.backbone.encoder.layer[-n_trained_layers:].requires_grad_(True)
        self.head = nn.Linear(self.backbone.config.hidden_size, n_outputs)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens = self.backbone(input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask[..., None]
        return self.head((tokens * mask).sum(dim=1) / mask.sum(dim=1))


def tokenize(tokenizer: Any, texts: NDArray[Any]) -> Any:
    """Turn a batch of strings into the keyword arguments of `TextClassifier.forward`."""
    options = {"padding": True, "truncation": True, "max_length": 20}
    return tokenizer(texts.tolist(), return_tensors="pt", return_token_type_ids=False, **options)


def docstrings(name: str) -> list[str]:
    """Return those of a module's own functions, classes and methods."""
    members = vars(importlib.import_module(name)).values()
    own = [x for x in members if getattr(x, "__module__", None) == name]
    own += [x for cls in own if inspect.isclass(cls) for x in vars(cls).values()]
    return [x.__doc__ for x in own if (inspect.isfunction(x) or inspect.isclass(x)) and x.__doc__]


def load_sentences(per_module: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return distinct sentences, with each one's module and the docstring that it is from."""
    rows = []
    for name in MODULES:
        sources = {
            sentence: docstring
            for docstring in docstrings(name)
            for sentence in re.split(r"(?<=\.) ", " ".join(docstring.split()))[:2]
            if len(sentence.split()) >= 4
        }
        rows += [(text, name, source) for text, source in sources.items()][:per_module]
    texts, modules, sources = np.array(rows, dtype=object).T
    return texts, modules, sources


def main(small: bool = False) -> dict[str, float]:
    texts, modules, sources = load_sentences(per_module=10 if small else 100)
    # Sentences of one docstring are alike, so they stay on one side of the split.
    splitter = GroupShuffleSplit(n_splits=1, test_size=0.25, random_state=0)
    train, test = next(splitter.split(texts, groups=sources))

    epochs = 2 if small else 8
    model = TopKClassifier(
        k=3,
        module=TextClassifier,
        module_params={"n_trained_layers": 1 if small else 2},
        eval_transform=partial(tokenize, AutoTokenizer.from_pretrained(BACKBONE)),
        lr=1e-2,  # for the new head; pretrained weights take far smaller steps
        optimizer_params={"param_groups": [("backbone.*", {"lr": 1e-4})]},
        callbacks=[LRScheduler(CosineAnnealingLR, T_max=epochs)],
        batch_size=16,
        max_epochs=epochs,
        random_state=0,
    ).fit(texts[train], modules[train])

    result = {
        "top_3": model.score(texts[test], modules[test]),
        "top_1": float(np.mean(model.predict(texts[test]) == modules[test])),
        "chance_top_3": 3 / len(MODULES),
    }
    print(f"Of {len(test)} new sentences, the first guess is right for {result['top_1']:.0%}")
    print(f"and one of three for {result['top_3']:.0%}; chance is {result['chance_top_3']:.0%}.")
    need = "Find how much a set of measurements varies."
    print(need, "Try", ", ".join(model.predict_topk([need])[0]))
    return result


if __name__ == "__main__":
    main()
