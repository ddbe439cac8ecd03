"""The subsets that a network trains on: concrete dropout of features (paper, section 5), and extra gaps."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lsam.config import limited
from lsam.model.network import Initializer, NetworkConfig, Tree

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Shaped

    from lsam.model.scope import Scope

    Cells = Shaped[Array, "feature row"]

TEMPERATURE = 0.1


@dataclass(frozen=True, kw_only=True)
class DropoutConfig(NetworkConfig):
    """The config of a network that learns `drop_logits`."""

    drop_prior: float = limited(0.2, above=0, below=1)

    def initializer(self, default: Initializer) -> Initializer:
        logit = math.log(self.drop_prior / (1 - self.drop_prior))
        return replace(default, mean=logit) if default.role == "drop" else default


def sample_keep(nn: Scope, drop_logits: Float[Array, " feature"], uniform: Cells) -> Cells:
    """Turn uniform draws into a soft subset of the features for each row."""
    return nn.ops.sigmoid((nn.xp.log(uniform / (1 - uniform)) - drop_logits[:, None]) / TEMPERATURE)


def sample_pattern(nn: Scope, constants: Tree, drop_logits: Array, observed: Cells) -> tuple[Cells, Cells]:
    """Which cells training shows as observed, and each cell's `keep`.

    Independent dropout almost never leaves few features, and never looks like a gap. So, unlike the
    paper, some rows also lose cells at a rate drawn for the row, up to all. In an `extra_gaps` share
    those cells look like gaps, which teaches when a pattern is too unusual to mean anything. In a
    `thinning` share they are hidden, as an absent column's are. A feature also loses a `lone_gaps`
    share of its cells in any row.
    """
    n_features, n_rows = observed.shape
    uniform = nn.draw(nn.ops.hashed_uniform, 2 * n_features + 2, n_rows)
    kind, rate, for_dropout, for_loss = uniform[0], uniform[1], uniform[2::2], uniform[3::2]
    is_lost = for_loss < rate ** constants["gap_skew"]
    keep = nn.xp.where(
        is_lost & (1 - kind < constants["thinning"]), 0, sample_keep(nn, drop_logits, for_dropout)
    )
    is_gap = is_lost & (kind < constants["extra_gaps"]) & (1 - kind >= constants["thinning"])
    return observed & ~is_gap & (for_loss < 1 - constants["lone_gaps"][:, None]), keep


def cross_entropy(nn: Scope, probability: Array, drop_logits: Array) -> Float[Array, " feature"]:
    """Least where the drop probabilities equal `probability`; their entropy if it is themselves."""
    return nn.xp.logaddexp(drop_logits, 0) - probability * drop_logits
