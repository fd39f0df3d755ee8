"""The wait for a first result in a new process."""

import os
import subprocess
import sys
import tempfile
from statistics import median

from benchmarks.markdown import ABSENT, print_row, print_table_head
from benchmarks.measure import best_time
from benchmarks.options import Options

FIRST_RESULT = """
import sys
import time

import numpy as np
import pandas as pd
import sklearn.base

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 5)), columns=list("abcde"))
X["colour"] = rng.choice(["red", "green", "blue"], 300)
y = X["a"] + (X["colour"] == "red") + rng.normal(size=300) > 0.3

start = time.perf_counter()
import stagewise as sw

case, path = sys.argv[1:]
model = sw.BoostingClassifier().fit(X, y) if case == "first-fit" else sw.load(path)
model.predict(X)
print(time.perf_counter() - start)
model.save(path)
"""


def run(options: Options) -> None:
    print_table_head(
        "Start-up",
        "Seconds for a default fit on 300 rows with a text column, or to load that model, and "
        "then to predict, in a new process that has imported pandas and `sklearn.base`; all other "
        "imports count. `help` is the whole process. `cold` has no kernel cache, and `warm` is the "
        "median of 3.",
        ["case", "cold", "warm"],
    )
    with tempfile.TemporaryDirectory() as folder:
        for case in ("first-fit", "first-prediction") if options.wants("first-") else ():
            command = (f"{folder}/{case}", "-c", FIRST_RESULT, case, f"{folder}/model")
            cold, *warm = (float(_python(*command)) for _ in range(4))
            print_row([case, f"{cold:.2f}", f"{median(warm):.2f}"])
        if options.wants("help"):
            runs = [best_time(1, _python, folder, "-m", "stagewise", "--help") for _ in range(3)]
            print_row(["help", ABSENT, f"{median(seconds for seconds, _ in runs):.2f}"])


def _python(cache: str, *arguments: str) -> str:
    environment = os.environ | {"STAGEWISE_CACHE_DIR": cache}
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
