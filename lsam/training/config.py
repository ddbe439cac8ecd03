"""How a network is trained."""

import math
from dataclasses import dataclass
from typing import Literal

from lsam.config import Config, fixed, limited

OPTIMIZERS = ("muon", "adam", "adabelief", "sgd")

# For memory: the most features that a setting's members have between them, and the most cells in a batch.
MEMBER_FEATURES, BATCH_CELLS = 7_000, 400_000
# However wide, a short table has enough members to validate on every row: a tenth would be a handful.
SHORT_ROWS, SHORT_MEMBERS = 400, 5
PLATEAU_ROWS, PLATEAU = 15_000, 0.002  # On a larger table, a check that gains less than this is the last.


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Config):
    """docs/model.md explains each setting. The fixed fields differ only between presets."""

    optimizer: str = limited("muon", choices=OPTIMIZERS)
    batch_size: int = limited(0, most=2**16)  # 0 follows the size of the table.
    steps: int = limited(480, above=0, most=10**7)
    learning_rate: float = limited(0.013, above=0)
    weight_decay: float = 0.5
    head_decay: float = 0.25
    averaging: float = 0.15

    budget_rule: Literal["scaled", "epochs", "exact"] = fixed("scaled")
    schedule: Literal["cosine", "stairs"] = fixed("cosine")
    b2: float = fixed(0.99)  # The decay of the optimiser's second moment.
    full_decay_rows: float = fixed(4_000)  # On larger tables, weight decay falls as the budget grows.
    one_vs_rest: bool = fixed(False)  # Sum a binary cross-entropy over the softmax outputs.
    # The shares of the budget at which the validation rows are scored.
    checks: tuple[float, ...] = fixed((0.06, 1 / 9, 0.2, 1 / 3, 0.45, 0.6, 0.75, 0.88, 1.0))
    stopping: Literal["overfit", "patience", "never"] = fixed("overfit")  # "never" keeps the last parameters.
    calibrated: bool = fixed(True)  # Whether members are trained on several folds, blended and calibrated.

    def batch(self, n_rows: int, n_features: int) -> int:
        usual = 128 if n_rows <= 100_000 else 256 if n_rows <= 200_000 else 512
        return self.batch_size or min(usual, 2 ** int(math.log2(BATCH_CELLS / n_features)))

    def budget(self, n_rows: int, n_features: int) -> int:
        """The most steps to take on a table of this size."""
        if self.budget_rule == "exact":
            return self.steps
        if self.budget_rule == "epochs":  # 5,000 steps or 50 epochs of 80% of the rows, whichever is longer.
            return max(self.steps, round(self.steps / 100 * 0.8 * n_rows / self.batch(n_rows, n_features)))
        # `steps` is for 1,000 rows of 32 features. A wider table's step costs more, and moves more.
        narrowing = min(max(math.sqrt(32 / n_features), 1 / 4), 1.5)
        return math.ceil(self.steps * narrowing * (max(n_rows, 100) / 1000) ** 0.55)

    def decays(self, n_rows: int) -> dict[str, float]:
        """The weight decay of each role of a parameter that has any."""
        decay = self.weight_decay * min(1, self.full_decay_rows / n_rows) ** 0.5
        return {"embedding": decay, "head": decay * self.head_decay, "query": decay}

    def count_members(self, n_rows: int, n_features: int) -> int:
        """How many members a setting has by default. More rows leave less for averaging to gain."""
        if not self.calibrated or n_rows > PLATEAU_ROWS:
            return 1
        fewest = SHORT_MEMBERS if n_rows <= SHORT_ROWS else 1
        return max(min(2 if n_rows > 5_000 else 7, MEMBER_FEATURES // n_features), fewest)

    def has_stalled(self, used: float, loss: float, best_used: float, best_loss: float, n_rows: int) -> bool:
        """Whether to stop at a `loss` on a table of `n_rows`, given the best check before this one.

        `used` and `best_used` are shares of the budget.
        """
        if self.stopping == "patience":
            return loss >= best_loss and used - best_used > 1 / 6 + 1e-9
        is_flat = n_rows > PLATEAU_ROWS and used >= 1 / 3 and loss > (1 - PLATEAU) * best_loss
        return is_flat or (used >= 2.5 * best_used and loss > 1.02 * best_loss)
