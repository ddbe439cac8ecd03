"""Saved models of earlier formats, as today's description and arrays. Their predictions stay the same."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from lsam.estimator.conformal import SHARED
from lsam.model.network import Tree
from lsam.model.pooling import CONTEXT_RANK, Pooling
from lsam.model.transformer import Transformer

NETWORKS: dict[str, Any] = {"default": Pooling, "paper": Transformer}  # Format 1 names a part's preset.


def migrate(saved: dict[str, Any], arrays: Tree) -> None:
    """Change a model's description and its arrays in place."""
    if saved["version"] == 1:
        _from_version_1(saved, arrays)
    if saved["version"] < 4 and (conformal := arrays.get("conformal")):  # All classes had the same bands.
        conformal["owners"] = np.full(len(conformal["centres"]), SHARED)
    if saved["version"] < 5:  # A year of two digits lay within 50 years of the clock's, which was 2027.
        saved["schema"]["options"]["first_year"] = 1977


def read_orbax(weights: bytes, path: Path) -> Tree:
    """Before format 3, the arrays were an Orbax checkpoint."""
    from lsam.training import archive

    return archive.from_bytes(weights, str(path))


def _from_version_1(saved: dict[str, Any], arrays: Tree) -> None:
    for index, part in enumerate(saved["parts"]):
        sizes, trees = part["architecture"], arrays[str(index)]
        network = NETWORKS[sizes["preset"]]
        part["network"] = network.name
        part["fields"] = {field.name: sizes[field.name] for field in fields(network) if field.name in sizes}
        n_members, n_features = trees["weights"]["drop_logits"].shape
        if network is Pooling:  # It divided by the sum of attention, and had no query from the pattern.
            part["fields"]["d_hidden"] = sizes["d_model"]
            zeros = np.zeros((n_members, CONTEXT_RANK, n_features), np.float32)
            trees["weights"]["encoder"] |= {"context": zeros, "context_keys": zeros.mT}
            ones = np.ones(n_features, np.float32)
            trees["constants"] |= {"normalisation": ones[0], "flag_gain": ones, "has_gaps": 0 * ones}
        trees["constants"] = {
            name: np.stack([array] * n_members) for name, array in trees["constants"].items()
        }
    saved["schema"]["options"]["as_shown"] = False  # It learned from a workbook's 60% as 0.6.
    saved["blend"]["inverse_temperatures"] = saved["blend"].pop("sharpness")
    saved.update(link=saved["outcome"], missing_shares=[0.0], blends=[saved["blend"]], evidence=[], blind=[])
