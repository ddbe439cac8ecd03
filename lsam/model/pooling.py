"""The default network: learned queries attend over the observed features.

A feature's key and value are both linear in its basis functions. So embedding and pooling are one
matrix product, and no row x feature x width array ever exists.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lsam.config import limited
from lsam.model import dropout
from lsam.model.basis import N_SLOTS, expand, fit_basis, with_steps
from lsam.model.levels import add_levels, find_levels, fit_lookup
from lsam.model.network import (
    BLOCK_ROWS,
    MAX_DEPTH,
    MAX_WIDTH,
    Initializer,
    Network,
    Result,
    Role,
    Tree,
    register_network,
)
from lsam.model.relevance import find_relevance
from lsam.model.shapes import pad, round_up
from lsam.model.supervised import find_cuts, gap_evidence, sample_rows
from lsam.table import Table

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from lsam.model.scope import Scope

PRIOR_STRENGTH = 0.003
UNIT_WEIGHT = float(np.log(np.e - 1))  # The score at which softplus is 1.
FLAG_GAINS, EVIDENCE_PER_GAIN = (0.7, 3.0), 4.0  # The least and the most; and in standard errors.
CONTEXT_RANK, CONTEXT_GAIN = 16, 6.0  # Of the query that comes from a row's pattern.
USUAL_KEEP = 0.6  # Centres that pattern.
LONE_GAPS = 0.03
D_MODEL = 32
MAX_KERNEL_SIZE = 2_600_000  # For memory, `d_model` is halved until the embedding has no more parameters.
FAST_RATE = 0.01  # For the queries and the drop logits.
LONG_FIT_ROWS = 10_000  # Past this, the network is wider, and padding would cost more than a compile.
WIDE_FEATURES, RELEVANCE_CELLS = 256, 4_000_000  # Past so many, features are weighted by their relevance.
FEWEST_RELEVANT = 16  # The gain is never that of a narrower table than this.
GPU_BLOCK_CELLS, MAX_BLOCK_CELLS = 2**18, 2**19
NUMBERS: tuple[str, ...] = ("attention", "normalisation", "drop_prior", "reconstruction", "sparsity")
NUMBERS += ("extra_gaps", "thinning", "gap_skew")


class Pattern(NamedTuple):
    """Each cell's state, as feature x row. A cell that is not available is 0 in both `kept` and `gaps`."""

    kept: Array  # The weight of its value.
    gaps: Array  # The weight of the fact that it is a gap.
    measured: Array  # 0 for a feature of which it must not count that it was measured.
    subsets: Array | None  # Feature x subset, for one row.


@dataclass(frozen=True, kw_only=True)
class PoolingConfig(dropout.DropoutConfig):
    """docs/model.md explains each setting."""

    revision = 2

    d_model: int = limited(0, most=MAX_WIDTH)  # 0 follows the size of the table.
    n_layers: int = limited(2, most=MAX_DEPTH)
    n_rounds: int = limited(1, above=0, most=MAX_DEPTH)
    precision: str = limited("auto", choices=("auto", "float32", "bfloat16"))
    scale_rate: float = 0.12
    gain: float = limited(10.0, above=0)
    init_scale: float = 0.2
    attention: float = 0.8
    normalisation: float = limited(0.0, most=1)
    extra_gaps: float = limited(0.35, most=1)
    thinning: float = limited(0.1, most=1)
    gap_skew: float = limited(1.5, above=0)
    reconstruction: float = 1.0
    sparsity: float = 0.0
    missing_flags: bool = True
    ramp_height: float = 0.55
    ramp_overlap: int = limited(0, most=N_SLOTS)
    cuts: bool = True

    def build(self, table: Table, n_outputs: int) -> Pooling:
        wide, is_long = [len(levels) for levels in find_levels(table).values()], len(table) > LONG_FIT_ROWS
        d_model = 2 * D_MODEL if is_long else D_MODEL
        d_model = self.d_model or min(
            d_model, 2 ** int(np.log2(MAX_KERNEL_SIZE / N_SLOTS / table.n_features))
        )
        return Pooling(
            n_features=round_up(table.n_features, 4 if is_long else 16),
            n_outputs=round_up(n_outputs, 32) if n_outputs > 1 else 1,
            d_model=d_model,
            d_hidden=2 * d_model,
            n_layers=self.n_layers,
            n_rounds=self.n_rounds,
            adapts=True,
            n_wide=round_up(len(wide), 4),
            n_wide_levels=round_up(sum(wide), 256),
        )

    def constants(self, table: Table, network: Pooling) -> Tree:
        n_empty = np.count_nonzero(~table.observed.any(axis=1))
        numbers = {name: getattr(self, name) for name in NUMBERS} | {
            "gain": self.gain / np.sqrt(table.n_features),
            "flags": self.missing_flags,
            "flags_alone": n_empty >= 5,  # With no such rows to learn from, an empty row says nothing.
            "is_feature": pad(np.ones(table.n_features), network.n_features),
            "has_gaps": pad(table.missing_shares(0) > 0, network.n_features),
        }
        constants = {name: np.asarray(value, np.float32) for name, value in numbers.items()}
        if network.n_wide:
            constants |= fit_lookup(table, network.n_wide, network.n_features)
        return constants | fit_basis(table, network.n_features, self.ramp_height, self.ramp_overlap)

    def member_constants(self, constants: Tree, table: Table, rows: np.ndarray) -> Tree:
        # Flags that clearly tell of the outcome get a larger gain, or the values would learn to stand in.
        gains = np.clip(gap_evidence(table, rows) / EVIDENCE_PER_GAIN, *FLAG_GAINS).astype(np.float32)
        gains = pad(gains, len(constants["has_gaps"]))
        # A row that lacks only such a feature cannot show why, so the model must not stake all on its gap.
        lone_gaps = LONE_GAPS * np.clip(gains - FLAG_GAINS[1] + 1, 0, 1) * (self.extra_gaps > 0)
        constants = constants | {"flag_gain": gains, "lone_gaps": lone_gaps.astype(np.float32)}
        if table.n_features > WIDE_FEATURES:
            relevance = find_relevance(sample_rows(table, rows, RELEVANCE_CELLS))
            gain = self.gain / max((relevance**2).sum(), FEWEST_RELEVANT) ** 0.5
            constants["relevance"] = pad(relevance, len(gains)).astype(np.float32)[:, None]
            constants["gain"] = np.full((1, 1), gain, np.float32)
        if not (self.cuts and self.ramp_height) or all(table.n_levels):
            return constants
        return with_steps(constants, table.typical, find_cuts(table, rows))

    def initializer(self, default: Initializer) -> Initializer:
        scale = self.init_scale if default.role == "embedding" else 1
        return super().initializer(replace(default, std=default.std * scale))

    def learning_rates(self) -> dict[Role, float]:
        return {"scale": self.scale_rate, "query": FAST_RATE, "drop": FAST_RATE}

    def training_dtype(self, backend: str) -> str:
        return self.precision.replace("auto", "bfloat16" if backend == "gpu" else "float32")

    def count_products(self, n_features: int) -> float:
        d = self.d_model or D_MODEL
        return d * (self.n_rounds * N_SLOTS * (n_features + 16) + 4 * self.n_layers * d)


@register_network
@dataclass(frozen=True, kw_only=True)
class Pooling(Network):
    name, takes_members = "pooling", True

    d_hidden: int
    n_layers: int
    n_rounds: int
    n_wide: int  # Features that have a learned row for each level.
    n_wide_levels: int

    def __call__(self, nn: Scope, constants: Tree, values: Array, observed: Array) -> Result:
        return self.subsets(nn, constants, values, observed, None)

    def subsets(self, nn: Scope, constants: Tree, values: Array, observed: Array, subsets: Any) -> Result:
        """A value outside a subset is hidden as by dropout: it is neither a value nor a gap."""
        xp, values, observed = nn.xp, values.T, observed.T
        drop_logits = nn.param("drop_logits", (self.n_features,), "drop")
        if nn.key is None:  # The paper turns dropout off. We keep its expectation, which differs by feature.
            shown, keep = observed, nn.ops.sigmoid(-drop_logits)[..., None]
            flags = (constants["flags"] * constants["is_feature"][None] * nn.reads_gaps).T
        else:  # Even a model that will ignore the flags trains with them, or its values would stand in.
            shown, keep = dropout.sample_pattern(nn, constants, drop_logits, observed)
            flags = constants["is_feature"][:, None]
        kept, gaps = shown.astype(values.dtype) * keep, keep * (~shown * flags)
        measured = xp.where(constants["has_gaps"][:, None] > 0, flags, 1)
        subsets = None if subsets is None else subsets.T.astype("float32")

        encoder = nn.child("encoder")
        basis = expand(nn, constants, values)
        z = self._pool(encoder, constants, basis, values, Pattern(kept, gaps, measured, subsets))
        hidden = nn.ops.silu(z)
        for index in range(self.n_layers):
            hidden = nn.ops.silu(encoder.dense(f"hidden{index}", hidden, self.d_hidden, 1))

        outputs = nn.dense("head", hidden, self.n_outputs, 0.1)
        if nn.key is None and not nn.is_declaring:
            return Result(outputs.mT, z.mT)

        # A side task: recover the values that were hidden. They never become inputs.
        decoder = encoder.param("decoder", (self.n_features, len(hidden)), "embedding")
        errors = (nn.ops.matmul(decoder, hidden) - basis[:, 0]) ** 2
        errors *= xp.where(observed, nn.ops.stop_gradient(1 - kept), 0)
        shares = constants.get("relevance", constants["is_feature"][:, None]) ** 2
        penalty = constants["reconstruction"] * 5 * (errors * shares).mean(axis=1).sum() / shares.sum()
        scale = encoder.param("scale", (self.n_features, N_SLOTS), "scale", mean=1)
        penalty += constants["sparsity"] * xp.abs(scale).sum()
        penalty += PRIOR_STRENGTH * dropout.cross_entropy(nn, constants["drop_prior"], drop_logits).sum()
        return Result(outputs.T, z.T, penalty)

    def block_rows(self, backend: str, of_subsets: bool = False) -> int:
        """A subset costs a fraction of a row, and each block embeds its rows anew."""
        n_rows = max(BLOCK_ROWS, GPU_BLOCK_CELLS // self.n_features) if backend == "gpu" else BLOCK_ROWS
        n_rows = min(n_rows, MAX_BLOCK_CELLS // self.n_features)
        return 4 * n_rows if of_subsets else n_rows

    def _pool(self, nn: Scope, constants: Tree, basis: Array, values: Array, pattern: Pattern) -> Array:
        """The latent z, as d x row."""
        xp, ops, n_features, d_model = nn.xp, nn.ops, self.n_features, self.d_model
        (kept, gaps, measured, subsets), slots = pattern, (n_features, N_SLOTS)
        if subsets is not None:
            kept, gaps = kept * subsets, gaps * subsets
        if self.n_wide:
            slots_by_level = nn.param("levels", (self.n_wide_levels, N_SLOTS), "embedding")
            basis = add_levels(nn, basis, slots_by_level, constants, values)
        # Learned at a high rate beside decaying kernels, this picks the functions that matter.
        scale = nn.param("scale", slots, "scale", mean=1)

        def pool(index: int, weights: Array) -> Float[Array, "d row"]:
            kernel = nn.param(
                f"values{index}", (d_model, n_features * N_SLOTS), "embedding", 0.3, is_kernel=True
            )
            kernel = kernel * scale.reshape(*scale.shape[:-2], 1, -1)
            if subsets is not None:  # Each feature adds a term, so all subsets of the row take one product.
                return ops.matmul((kernel * basis.ravel()).reshape(-1, *slots).sum(axis=2), weights)
            return ops.pool(kernel, basis, weights, nn.dtype)

        # One query for all rows: its product with the key projection is learned as one vector.
        scores = ops.sum_slots(constants["attention"] * scale * nn.param("query", slots, "query"), basis)
        # Another comes from which values the row has, so that a feature can stand in for one that is gone.
        context = nn.param("context", (CONTEXT_RANK, n_features), "query", n_features**-0.5)
        unusual = kept - USUAL_KEEP * constants["is_feature"][:, None]
        if "relevance" in constants:
            kept, gaps, unusual = (array * constants["relevance"] for array in (kept, gaps, unusual))
        context = ops.matmul(context, unusual)
        context_keys = nn.param("context_keys", (n_features, CONTEXT_RANK), "query")
        scores = scores + ops.matmul(CONTEXT_GAIN * context_keys, context)
        weights = kept * ops.softplus(scores + (nn.param("score", (n_features, 1), "query") + UNIT_WEIGHT))

        presence = nn.param("presence", (d_model, 2 * n_features), "embedding")
        presence = presence * xp.tile(constants["flag_gain"], 2)[..., None, :]
        flags = xp.concatenate([weights * measured, gaps], axis=-2)
        # The 1 is attention paid to nothing, which lets a row with few features stay near the empty one.
        share = (constants["is_feature"].sum() + 1) / (weights.sum(axis=-2, keepdims=True) + 1)
        is_informed = xp.maximum(kept.max(axis=-2, keepdims=True) > 0, constants["flags_alone"])
        share = share ** constants["normalisation"] * constants["gain"] * is_informed
        z = share * (pool(0, weights) + ops.matmul(presence, flags)) + nn.param("empty", (d_model, 1), "bias")

        for index in range(1, self.n_rounds):
            # Now the query is the row's z, and each feature has a learned key.
            keys = nn.param(f"keys{index}", (n_features, d_model), "embedding", d_model**-0.5)
            z = z + share * pool(index, weights * 2 * ops.sigmoid(ops.matmul(keys, ops.silu(z))))
        return z
