"""Naming a run by all that decides its trees, so that no other run reads its checkpoint."""

import hashlib
import json
from dataclasses import replace
from importlib.metadata import distributions
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from stagewise.boost.dataset import Dataset
from stagewise.boost.journal import Journal, RunRecord
from stagewise.boost.settings import Settings
from stagewise.data.features import Features
from stagewise.data.hashes import row_hashes
from stagewise.grow.tree import NODE
from stagewise.losses.catalogue import LOSS_PARAMETERS
from stagewise.runtime.random import random_bits

_OF_STOPPING = ("n_estimators", "n_iter_no_change", "tol")
_BEYOND_SETTINGS = (*LOSS_PARAMETERS, "shared_trees")


def with_record(
    settings: Settings, journal: Journal, train: Dataset, parameters: dict[str, Any]
) -> Settings:
    name = _run_name(train, settings, parameters)
    return replace(settings, record=RunRecord(journal, name, train.spread))


def _run_name(train: Dataset, settings: Settings, parameters: dict[str, Any]) -> str:
    """It is the same for any number of threads, workers and rounds."""
    facts = {name: own for name, own in vars(settings).items() if name not in _OF_STOPPING}
    facts |= {name: parameters.get(name) for name in _BEYOND_SETTINGS}
    facts |= {"rows": _checksums(train), "levels": train.n_levels}
    facts |= {
        "version": [own.version for own in distributions(name="stagewise")],
        "node": str(NODE),
    }
    return hashlib.sha256(json.dumps(facts, default=_listed).encode()).hexdigest()[:32]


def _checksums(train: Dataset) -> NDArray[np.int64]:
    """Sums of a hash of each row and its number."""
    spread, n_rows = train.spread, len(train)
    numbers = spread.positions(n_rows).astype(np.uint32)
    factors = random_bits(0, numbers).astype(np.uint64) * 2 + 1
    picked = slice(None) if train.rows is None else train.rows
    sums = [row_hashes(form)[picked] @ factors for form in (train.features, *train.other_forms)]
    for own in (train.target, train.weight, train.offset, train.start, train.groups, train.moments):
        blocks = [] if own is None else [np.asarray(own, np.float64)]
        sums.append(row_hashes(Features(blocks, n_rows)) @ factors)
    checksums = np.array([*sums, n_rows], np.uint64).view(np.int64)
    spread.collective.add(checksums)
    return checksums


def _listed(array: Any) -> Any:
    return (array.indptr, array.indices) if isinstance(array, sparse.csr_array) else array.tolist()
