"""The settings of one LSAM, and the presets made of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from lsam.errors import InputError

# Raise this when a setting comes to train another model: studies then compute their cells again.
REVISION = 1
SETTINGS_FILE, SETTINGS_FORMAT, SETTINGS_VERSION = "settings.json", "lsam-settings", 1  # What a search finds.
MODEL_FILE = "model.json"  # Describes a saved model, and vouches for its weights.
CHECKPOINT_SECONDS = 60.0
GAP_RATE = COLUMN_SHARE = 0.4  # Appendix A.
OPTIMIZERS = ("adam", "adabelief", "sgd")
CHOICES = {"optimizer": OPTIMIZERS, "precision": ("auto", "float32", "bfloat16")}
POSITIVE = ("d_model", "n_rounds", "steps", "learning_rate", "gain", "drop_prior")


@dataclass(frozen=True, kw_only=True)
class Setting:
    """One way to build and train a network; docs/model.md explains each field."""

    preset: str = "default"

    # A change to one of these compiles another program.
    d_model: int = 64
    n_layers: int = 1
    n_rounds: int = 1
    optimizer: str = "adam"
    batch_size: int = 0  # 0 follows the size of the table.
    precision: str = "auto"

    steps: int = 350  # For 1,000 rows with the default preset; see `Setting.budget`.
    learning_rate: float = 0.012
    scale_rate: float = 0.1
    weight_decay: float = 0.7
    head_decay: float = 0.3
    averaging: float = 0.15
    gain: float = 6.0
    init_scale: float = 0.3
    attention: float = 1.0
    drop_prior: float = 0.3
    reconstruction: float = 1.0
    sparsity: float = 0.0
    missing_flags: bool = True
    ramp_height: float = 0.9
    ramp_overlap: int = 0

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            kind: Any = type(field.default)
            if not isinstance(value, (int, float) if kind is float else kind):
                raise InputError(f"The setting {name} must be of type {kind.__name__}, not {value!r}.")
            if name in CHOICES and value not in CHOICES[name]:
                raise InputError(f"{name} must be one of {', '.join(CHOICES[name])}, not {value!r}.")
            if kind is not str and not (0 <= value < math.inf and (value or name not in POSITIVE)):
                raise InputError(f"{name} must be {'above' if name in POSITIVE else 'at least'} 0: {value}.")
        if self.drop_prior >= 1:
            raise InputError(f"drop_prior must be below 1, not {self.drop_prior}.")

    @property
    def is_paper(self) -> bool:
        """Whether it is one of the paper's networks: its benchmark's, or one of `lsam spiral`."""
        return self.preset != "default"

    def batch(self, n_rows: int) -> int:
        return self.batch_size or (128 if n_rows <= 20_000 else 256 if n_rows <= 200_000 else 512)

    def budget(self, n_rows: int, n_features: int) -> int:
        """The most steps to take on a table of this size."""
        if self.preset == "paper":  # Its 5,000 steps, or 50 epochs of its 80% where that is more.
            return max(self.steps, round(self.steps / 100 * 0.8 * n_rows / self.batch(n_rows)))
        if self.is_paper:
            return self.steps
        # A step on a wide table costs more, and also moves more weights.
        narrowing = min(max(math.sqrt(64 / n_features), 1 / 3), 1)
        return math.ceil(self.steps * narrowing * (max(n_rows, 100) / 1000) ** 0.55)


PAPER = Setting(
    preset="paper",
    d_model=42,
    n_layers=2,
    n_rounds=3,
    optimizer="adabelief",
    batch_size=64,
    steps=5000,
    learning_rate=1e-3,
    weight_decay=1e-4,
    head_decay=1.0,
    averaging=0.0,
    init_scale=1.0,
    drop_prior=0.5,
)
PRESETS = {"default": Setting(), "paper": PAPER}

# What each preset trains and blends, as changes to its base.
PORTFOLIOS: dict[str, tuple[dict[str, Any], ...]] = {
    "default": (
        {},
        # Heavily dropped out, for noisy features that stand in for each other.
        {"steps": 450, "drop_prior": 0.45, "reconstruction": 3.0, "weight_decay": 1.5},
        # Sparse and lightly dropped out, for a few thresholds that decide the outcome.
        {"steps": 300, "drop_prior": 0.12, "sparsity": 1e-4},
        # Nearly linear, and blind to which cells are missing.
        {"steps": 150, "ramp_height": 0.3, "ramp_overlap": 2, "missing_flags": False},
    ),
    "paper": ({},),
}


def make_setting(preset: str, changes: Mapping[str, Any]) -> Setting:
    """A preset's base with some fields changed; `changes` may name another preset."""
    preset = changes.get("preset", preset)
    if preset not in PRESETS:
        raise InputError(f"preset must be one of {', '.join(PRESETS)}, not {preset!r}.")
    known = asdict(PRESETS[preset])
    if unknown := sorted(set(changes) - set(known)):
        raise InputError(f"Unknown setting {unknown[0]!r}; choose from {', '.join(known)}.")
    # Grids made with NumPy hold its scalars, which JSON cannot.
    plain = {name: value.item() if hasattr(value, "item") else value for name, value in changes.items()}
    return replace(PRESETS[preset], **plain)


def resolve_settings(
    preset: str, settings: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None
) -> list[Setting]:
    """One mapping changes each of the preset's settings; a list of them takes their place."""
    if settings is None or isinstance(settings, Mapping):
        settings = [{**own, **(settings or {})} for own in PORTFOLIOS.get(preset, ({},))]
    if not (
        isinstance(settings, Sequence) and settings and all(isinstance(own, Mapping) for own in settings)
    ):
        raise InputError(f"settings must be a dict or a list of dicts, not {settings!r}.")
    return [make_setting(preset, own) for own in settings]
