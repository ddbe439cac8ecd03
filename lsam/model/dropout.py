"""Concrete dropout of whole features (paper, section 5)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lsam.config import limited
from lsam.model.network import Initializer, NetworkConfig

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from lsam.model.scope import Scope

TEMPERATURE = 0.1
MAX_THINNING = 10.0  # Added to every drop logit, this empties a row.


@dataclass(frozen=True, kw_only=True)
class DropoutConfig(NetworkConfig):
    """The config of a network that learns `drop_logits`."""

    drop_prior: float = limited(0.3, above=0, below=1)

    def initializer(self, default: Initializer) -> Initializer:
        logit = math.log(self.drop_prior / (1 - self.drop_prior))
        return replace(default, mean=logit) if default.role == "drop" else default


def sample_keep(
    nn: Scope, drop_logits: Float[Array, " feature"], n_rows: int, thinned: float = 0.0
) -> Float[Array, "feature row"]:
    """Draw a soft subset of the features for each row.

    Independent draws almost never leave a row with few features or none. So, unlike the paper, a
    `thinned` share of the rows loses more, up to all, and the head learns those subsets too.
    """
    uniform = nn.ops.uniform(nn.key, (len(drop_logits) + 1, n_rows))
    noise = nn.xp.log(uniform[1:] / (1 - uniform[1:]))
    if thinned:
        noise -= MAX_THINNING * nn.xp.maximum(1 - uniform[0] / thinned, 0)
    return nn.ops.sigmoid((noise - drop_logits[:, None]) / TEMPERATURE)


def cross_entropy(nn: Scope, probability: Array, drop_logits: Array) -> Float[Array, " feature"]:
    """Least where the drop probabilities equal `probability`; their entropy if it is themselves."""
    return nn.xp.logaddexp(drop_logits, 0) - probability * drop_logits
