from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import plain_paper
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_table, setting

from lsam.model import jax_ops as ops
from lsam.model.basis import expand, fit_basis
from lsam.model.jax_scope import JaxScope, initial_params
from lsam.model.scope import Scope, apply
from lsam.model.shapes import round_up


def test_the_folded_network_equals_the_plain_one_in_outputs_and_gradients():
    table, config = make_table(16), setting("paper", d_model=6, n_rounds=2).network
    network, rng, key = config.build(table, 2), np.random.default_rng(0), jax.random.key(1)
    inputs = (config.constants(table, network), table.values, table.observed)
    params = initial_params(config, network, inputs[0], rng)
    params = jax.tree.map(lambda array: array + rng.normal(0, 0.1, array.shape).astype("f"), params)

    def with_gradients(outputs):
        return jax.jit(jax.grad(lambda p: (jnp.sin(found := outputs(p)).sum(), found), has_aux=True))(params)

    folded = with_gradients(lambda p: apply(network, JaxScope(p, key), *inputs).outputs)
    plain = with_gradients(lambda p: plain_paper.outputs(p, *inputs, key))
    assert np.abs(plain[0]["drop_logits"]).max() > 1e-3
    for ours, theirs in zip(jax.tree.leaves(folded), jax.tree.leaves(plain), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max() + 1e-6)


def test_softplus_equals_jaxs_with_its_gradient():
    x = jnp.array([-100.0, -3, 0, 0.5, 100])
    for derive in (lambda f: f, jax.grad):
        expected = jax.vmap(derive(jax.nn.softplus))(x)
        np.testing.assert_allclose(jax.vmap(derive(ops.softplus))(x), expected, atol=1e-6)


def test_basis_functions_are_centred_and_ignore_gaps():
    table = make_table(400)
    functions = expand(Scope({}), fit_basis(table, 5, 0.9, 0), table.values.T).common
    for slots, observed in zip(functions, table.observed.T, strict=True):
        np.testing.assert_allclose(slots[:, observed].mean(axis=1), 0, atol=1e-4)
        assert slots[:, observed].std(axis=1).max() > 0.5


@given(st.integers(1, 20_000))
def test_rounding_a_shape_up_wastes_little(size):
    assert size <= round_up(size, 16) <= max(size + 15, size * 1.25)


@pytest.mark.parametrize(
    "changes", [{"learning_rate": 0.1}, {"steps": 9, "drop_prior": 0.6, "ramp_height": 0.0}]
)
def test_settings_and_tables_of_about_one_size_share_a_network(changes):
    first, second = make_table(n_features=20), replace(make_table(900, n_features=30), n_classes=10)
    assert setting(**changes).network.build(first, 2) == setting().network.build(second, 10)
