"""Presets: named lists of networks and how to train them. No other module reads a preset's name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from lsam.config import Choices, Space, check_known, key_fields, log_range
from lsam.errors import InputError
from lsam.model.network import NetworkConfig
from lsam.model.pooling import PoolingConfig
from lsam.model.transformer import TransformerConfig
from lsam.training.config import TrainConfig

Settings = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None  # As users give them.
SETTINGS_FILE, SETTINGS_FORMAT, SETTINGS_VERSION = "settings.json", "lsam-settings", 1  # What a search finds.

# Keys name a setting as format 1 did: by all these names, with these values where its network ignores one.
FORMAT_1: Choices = dict.fromkeys(("preset", "d_model", "n_layers", "optimizer", "batch_size", "steps"))
FORMAT_1 |= dict.fromkeys(("learning_rate", "weight_decay", "head_decay", "averaging"))
FORMAT_1 |= {"n_rounds": 3, "precision": "auto", "scale_rate": 0.1, "gain": 6.0, "init_scale": 1.0}
FORMAT_1 |= {"attention": 1.0, "drop_prior": 0.5, "reconstruction": 1.0, "sparsity": 0.0}
FORMAT_1 |= {"missing_flags": True, "ramp_height": 0.9, "ramp_overlap": 0}


@dataclass(frozen=True)
class Setting:
    """One network and how to train it. Users and records see it as one flat dict."""

    preset: str
    network: NetworkConfig
    training: TrainConfig

    def flat(self) -> Choices:
        return {"preset": self.preset} | self.network.flat() | self.training.flat()

    def key(self) -> Choices:
        """What names the records of this setting."""
        network, training = key_fields(self.network, FORMAT_1), key_fields(self.training, FORMAT_1)
        revision = {"revision": self.network.revision} if self.network.revision > 1 else {}
        return FORMAT_1 | {"preset": self.preset} | network | training | revision

    def changed(self, changes: Mapping[str, Any]) -> Self:
        known = self.flat()
        is_stored_whole = changes.keys() >= FORMAT_1.keys()  # It then has names that its network ignores.
        check_known(changes, known | FORMAT_1 if is_stored_whole else known, f"the preset {self.preset!r}")
        # Grids made with NumPy hold its scalars, which JSON cannot.
        plain = {name: value.item() if hasattr(value, "item") else value for name, value in changes.items()}
        configs: dict[str, Any] = {"network": self.network, "training": self.training}
        for part, config in configs.items():
            configs[part] = replace(config, **{name: plain[name] for name in config.flat() if name in plain})
        return replace(self, **configs)


@dataclass(frozen=True)
class Preset:
    network: NetworkConfig
    training: TrainConfig = field(default_factory=TrainConfig)
    portfolio: Sequence[Choices] = ({},)  # What a fit trains and blends, as changes to the two configs.
    space: Space = field(default_factory=dict)  # What a search tries.


# Lightly dropped out, for thresholds and interactions that decide the outcome.
SHARP: Choices = {"extra_gaps": 0.3, "gap_skew": 2.0, "thinning": 0.05, "drop_prior": 0.11, "scale_rate": 0.2}
# Mostly trained on subsets, for rows with few values and for noisy features that stand in for each other.
SPARSE: Choices = {"extra_gaps": 0.8, "gap_skew": 1.2, "thinning": 0.15, "drop_prior": 0.28, "cuts": False}
WIDE: Choices = {"d_model": 64, "n_rounds": 1}
# A search scores training's own patterns alone, so it may not choose the extra gaps: it would take none.
SPACE: Space = {
    "n_rounds": [1, 2],
    "n_layers": [2, 4],
    "d_model": [32, 64, 128, 256],
    "steps": log_range(300, 3000),
    "learning_rate": log_range(0.004, 0.02),
    "scale_rate": log_range(0.03, 0.3),
    "weight_decay": log_range(0.1, 3.0),
    "head_decay": log_range(0.05, 1.0),
    "gain": log_range(4.0, 14.0),
    "attention": log_range(0.2, 3.0),
    "normalisation": {"low": 0.0, "high": 0.5},
    "drop_prior": {"low": 0.03, "high": 0.5},
    "reconstruction": log_range(0.1, 5.0),
    "ramp_height": log_range(0.1, 2.0),
    "ramp_overlap": [0, 1, 2],
}

PRESETS = {
    "default": Preset(PoolingConfig(), portfolio=(SHARP, SPARSE), space=SPACE),
    "best": Preset(
        PoolingConfig(n_rounds=2),
        portfolio=(
            SHARP | {"extra_gaps": 0.1, "drop_prior": 0.06, "steps": 900},
            SPARSE | {"steps": 700},
            {"drop_prior": 0.2, "ramp_height": 1.0, "normalisation": 0.3, "weight_decay": 1.0},
            SHARP | {"ramp_height": 0.3, "cuts": False, "steps": 600, "weight_decay": 0.8},
            SHARP | WIDE | {"extra_gaps": 0.15, "ramp_height": 0.9},
            # Smooth and heavily decayed, for small noisy tables.
            WIDE | {"steps": 300, "ramp_height": 0.25, "cuts": False, "drop_prior": 0.3, "weight_decay": 1.5},
        ),
        space=SPACE,
    ),
    "paper": Preset(
        TransformerConfig(d_model=42, drop_prior=0.5),
        TrainConfig(
            optimizer="adabelief",
            batch_size=64,
            steps=5000,
            learning_rate=1e-3,
            weight_decay=1e-4,
            head_decay=1.0,
            averaging=0.0,
            budget_rule="epochs",
            schedule="stairs",
            b2=0.999,
            full_decay_rows=float("inf"),
            one_vs_rest=True,
            checks=tuple(check / 54 for check in range(1, 55)),
            stopping="patience",
            calibrated=False,
        ),
        space={  # Appendix B.
            "learning_rate": log_range(1e-5, 1e-3),
            "weight_decay": log_range(1e-7, 1e-1),
            "d_model": {"low": 4, "high": 150},
            "optimizer": ["adam", "adabelief", "sgd"],
        },
    ),
}


def get_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise InputError(f"`preset` must be one of {', '.join(PRESETS)}, not {name!r}.")
    return PRESETS[name]


def method_name(preset: str) -> str:
    """What a study calls the preset."""
    return "lsam" if preset == "default" else f"lsam-{preset}"


def make_setting(preset: str, changes: Mapping[str, Any]) -> Setting:
    """A preset's configs with some settings changed; `changes` may name another preset."""
    base = get_preset(name := changes.get("preset", preset))
    return Setting(name, base.network, base.training).changed(changes)


def resolve_settings(preset: str, settings: Settings = None) -> list[Setting]:
    """One mapping changes each setting of the preset's portfolio; a list of them takes its place."""
    if settings is None or isinstance(settings, Mapping):
        portfolio = get_preset((settings or {}).get("preset", preset)).portfolio
        settings = [{**changes, **(settings or {})} for changes in portfolio]
    if not (isinstance(settings, Sequence) and settings and all(isinstance(s, Mapping) for s in settings)):
        raise InputError(f"`settings` must be a dict or a list of dicts, not {settings!r}.")
    resolved = [make_setting(preset, changes) for changes in settings]
    if len({setting.training.calibrated for setting in resolved}) > 1:  # Their outputs have other scales.
        raise InputError("The paper's preset cannot be blended with another; give `settings` one preset.")
    return resolved
