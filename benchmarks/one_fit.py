"""Print the CPU seconds of one fit and the process's peak memory in MB, for fit_speed.py.

It uses public names alone, so that it runs on any release of sktop. Linux only.
"""

import json
import re
import sys
import time
import warnings
from pathlib import Path

import joblib
from sklearn.datasets import load_breast_cancer

import sktop

warnings.simplefilter("ignore")
path, estimator, params = sys.argv[1:]
sktop.RankRegClassifier(max_epochs=1).fit(*load_breast_cancer(return_X_y=True))  # imports
X, y = joblib.load(path)
started = time.process_time()
getattr(sktop, estimator)(random_state=0, **json.loads(params)).fit(X, y)
peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
print(json.dumps([time.process_time() - started, int(peak) / 1000]))
