"""Presets: named lists of networks and how to train them. No other module reads a preset's name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from lsam.config import Choices, Space, check_known, key_fields, log_range
from lsam.errors import InputError
from lsam.model.network import NetworkConfig
from lsam.model.pooling import PoolingConfig
from lsam.model.transformer import TransformerConfig
from lsam.training.config import OPTIMIZERS, TrainConfig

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
        return FORMAT_1 | {"preset": self.preset} | network | training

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


PRESETS = {
    "default": Preset(
        PoolingConfig(),
        portfolio=(
            {},
            # Heavily dropped out, for noisy features that stand in for each other.
            {"steps": 450, "drop_prior": 0.45, "reconstruction": 3.0, "weight_decay": 1.5},
            # Sparse and lightly dropped out, for a few thresholds that decide the outcome.
            {"steps": 300, "drop_prior": 0.12, "sparsity": 1e-4},
            # Nearly linear, and blind to which cells are missing.
            {"steps": 150, "ramp_height": 0.3, "ramp_overlap": 2, "missing_flags": False},
        ),
        space={
            "n_rounds": [1, 2],
            "steps": log_range(300, 3000),
            "learning_rate": log_range(0.003, 0.03),
            "scale_rate": log_range(0.01, 0.3),
            "weight_decay": log_range(0.1, 5.0),
            "head_decay": log_range(0.05, 1.0),
            "gain": log_range(2.0, 12.0),
            "attention": log_range(0.2, 3.0),
            "drop_prior": {"low": 0.03, "high": 0.6},
            "reconstruction": log_range(0.1, 10.0),
            "sparsity": log_range(1e-6, 1e-3),
            "missing_flags": [True, False],
            "ramp_height": log_range(0.05, 2.0),
            "ramp_overlap": [0, 1, 2, 3],
        },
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
            "optimizer": list(OPTIMIZERS),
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
    return [make_setting(preset, changes) for changes in settings]
