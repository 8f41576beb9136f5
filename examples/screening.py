"""Rare-event screening with a Pipeline and a grid search.

The job is to pick the few 8s out of a stream of handwritten digits, at 1% false alarms.
"""

from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

from sktop import DeepTopPushClassifier, operating_point_report
from sktop.metrics import mean_tpr_scorer


def main(small: bool = False) -> dict[str, float]:
    X, digits = load_digits(return_X_y=True)
    y = digits == 8
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.4, stratify=y, random_state=0
    )

    net = DeepTopPushClassifier(fpr=0.01, random_state=0)
    if small:
        net.set_params(n_members=1, max_epochs=15)
    search = GridSearchCV(
        Pipeline([("pca", PCA(random_state=0)), ("net", net)]),
        {"pca__n_components": [12, 24], "net__module__n_bins": [2, 16]},
        # With so few positives, the mean over a range of rates picks more steadily than one rate.
        scoring=mean_tpr_scorer((0.0, 0.03)),
        cv=2 if small else 3,
    )
    search.fit(X_train, y_train)

    report = operating_point_report(search, X_test, y_test)
    print(f"Best settings: {search.best_params_}\n{report}")
    return {"tpr": report.tpr, "fpr": report.fpr}


if __name__ == "__main__":
    main()
