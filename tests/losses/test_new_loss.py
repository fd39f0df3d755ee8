"""A loss takes one file in the package, and nothing else."""

import subprocess
import sys

RELATIVE_ERROR = """
import numpy as np

from stagewise.data.spread import ALONE
from stagewise.data.sums import mean
from stagewise.losses.base import Loss, NamedLoss
from stagewise.runtime.kernels import inline


class RelativeError(Loss):
    @inline
    @staticmethod
    def formula(target, raw, parameter):
        error, scale = raw - target, 1.0 / (target * target)
        return 0.5 * scale * error * error, scale * error, scale

    def best_constant(self, target, weight, spread=ALONE):
        scale = (1 if weight is None else weight) / target**2
        return np.array([mean(target, scale, spread)])


NAMED_LOSSES = [NamedLoss("relative", "regression", lambda _: RelativeError(), metric="mae")]
"""

PROGRAM = """
import stagewise.losses

stagewise.losses.__path__.append(".")

import numpy as np

import stagewise as sw
from stagewise.estimators.metrics import evaluate

X, y = np.repeat([[0.0], [1.0]], 50, axis=0), np.repeat([1.0, 2.0, 3.0, 3.0], 25)
model = sw.BoostingRegressor(loss="relative", preset="lightgbm", n_estimators=200).fit(X, y)
model.save("model.stagewise")
print(*sw.load("model.stagewise").predict([[0], [1]]).round(3), evaluate(model, X, y)[0].name)
"""


def test_a_new_file_gives_a_loss_that_fits_saves_and_scores(tmp_path):
    (tmp_path / "relative.py").write_text(RELATIVE_ERROR)
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["1.2", "3.0", "mae"], done.stderr
