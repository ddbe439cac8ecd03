"""A network and a preset from outside the package, as docs/development.md describes them."""

from dataclasses import dataclass

from lsam.config import log_range
from lsam.methods.networks import Networks
from lsam.model.network import Network, NetworkConfig, Result, register_network
from lsam.presets import PRESETS, Preset


@register_network
@dataclass(frozen=True, kw_only=True)
class Toy(Network):
    name = "toy"

    def __call__(self, nn, constants, values, observed):
        z = nn.xp.tanh(constants["input_scale"] * nn.dense("embed", values.T, self.d_model, 1.0))
        return Result(nn.dense("head", z, self.n_outputs, 1.0).T, z.T)


@dataclass(frozen=True, kw_only=True)
class ToyConfig(NetworkConfig):
    input_scale: float = 1.0

    def build(self, table, n_outputs):
        return Toy(n_features=table.n_features, n_outputs=n_outputs, d_model=self.d_model)

    def constants(self, table, network):
        return {"input_scale": self.input_scale}


PRESETS["toy"] = Preset(ToyConfig(d_model=8), space={"input_scale": log_range(0.3, 3.0)})
METHOD = Networks("toy")
