"""Compile every preset for 1, 4 and 8 H100s without having one, and check what the devices exchange.

Nothing runs or is autotuned. It fails on a collective between members, on more than one all-reduce in a
step, or if the paper's network launches too many kernels. `make gpu-compile` installs what it needs.
"""

import argparse
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # Its entries cannot be read without a card.

import jax
import numpy as np
from hlo import Module
from jax.experimental import topologies

from lsam.cli.display import print_table
from lsam.estimator.compiled import stacked_outputs
from lsam.estimator.fitting import make_plans
from lsam.presets import PRESETS, resolve_settings
from lsam.table import Table
from lsam.training.devices import AXES, MEMBER, Placement
from lsam.training.feed import CHUNK_STEPS
from lsam.training.loop import Trainer
from lsam.training.step import Batch, train_chunk, validation_outputs

MAX_PAPER_KERNELS = 249
H100 = {  # The SXM card of 80 GB, under XLA's names.
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_block_limit": 2**10,
    "threads_per_core_limit": 2**11,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9}",
}


def cards(count: int) -> list[Any]:
    card = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = f'platform_name: "CUDA" dnn_version_info {{major: 9 minor: 10}} gpu_device_info {{{card}}}'
    return topologies.get_topology_desc(
        platform="cuda", target_config=target, topology=f"1x1x{count}"
    ).devices


def make_table(n_rows: int, n_features: int) -> Table:
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_rows, n_features), np.float32)
    observed, labels = rng.random(values.shape) > 0.2, (values[:, 0] > 0).astype(np.int32)
    return Table(values=values, observed=observed, n_levels=(0,) * n_features, n_classes=2, labels=labels)


def trainers(table: Table, preset: str, devices: list[Any]) -> list[Trainer]:
    """One for each compiled program of a fit."""
    packs = defaultdict(list)
    for plan in make_plans(table, resolve_settings(preset), seed=0):
        packs[plan.program(table, "gpu")].append(plan)
    return [Trainer(table, plans, devices, "gpu") for plans in packs.values()]


def programs(trainer: Trainer) -> Iterator[tuple[str, Any]]:
    program, placement, network = trainer.program, trainer.placement, trainer.program.network

    def like(shape: tuple[int, ...], dtype: Any, *axes: str | None) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=placement.sharding(*axes))

    def by_member(tree: Any, *leading: int) -> Any:
        axes = (*[None] * len(leading), MEMBER)
        return jax.tree.map(
            lambda a: like((*leading, placement.n_padded, *a.shape[1:]), a.dtype, *axes), tree
        )

    members, state = trainer.members(), trainer.start().members
    rows = (placement.n_padded, program.batch_size)
    cells = [((*rows, network.n_features), dtype) for dtype in (np.float32, bool)]
    batches = Batch(
        *(
            like((CHUNK_STEPS, *shape), dtype, None, *AXES)
            for shape, dtype in [*cells, *[(rows, np.float32)] * 2]
        )
    )
    yield (
        "train",
        train_chunk.lower_for_gpu(
            program, placement.mesh, by_member(members), by_member(state), batches, like((), np.int32)
        ),
    )
    trees, block = (state.params, members.constants), [like(*cell, *AXES) for cell in cells]
    yield (
        "validate",
        validation_outputs.lower_for_gpu(network, "gpu", placement.mesh, True, *by_member(trees), *block),
    )
    if placement.mesh.size == 1:  # A saved model predicts on one card.
        shape = (network.block_rows("gpu"), network.n_features)
        block = [like(shape, dtype) for dtype in (np.float32, bool, bool)]
        yield "predict", stacked_outputs.lower_for_gpu(network, "gpu", by_member(trees, 1), [*block, None])


def faults(preset: str, kind: str, placement: Placement, module: Module) -> Iterator[str]:
    n_across, n_along = placement.mesh.devices.shape
    for name, groups in module.collectives:
        if n_across > 1 and any(
            len({device // n_along for device in group}) > 1
            for group in groups or [range(placement.mesh.size)]
        ):
            yield f"{name} between members"
    if len(module.collectives) > (kind == "train" and n_along > 1):
        yield f"{len(module.collectives)} collectives"
    if preset == "paper" and kind == "train" and module.n_kernels > MAX_PAPER_KERNELS:
        yield f"{module.n_kernels} kernels a step"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--cards", nargs="+", type=int, default=[1, 4, 8])
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--features", type=int, default=57)
    args, rows, found = parser.parse_args(), [], []
    table = make_table(args.rows, args.features)
    for preset, count in ((preset, count) for preset in args.presets for count in args.cards):
        for trainer in trainers(table, preset, cards(count)):
            placement = trainer.placement
            mesh = " x ".join(map(str, placement.mesh.devices.shape))
            for kind, lowered in programs(trainer):
                compiled = lowered.compile()
                module, memory = (
                    Module(compiled.as_text(), loop_only=kind == "train"),
                    compiled.memory_analysis(),
                )
                n_bytes = (
                    memory.argument_size_in_bytes
                    + memory.temp_size_in_bytes
                    + memory.output_size_in_bytes
                    - memory.alias_size_in_bytes
                )
                collectives = ", ".join(
                    f"{n} {name}" for name, n in Counter(name for name, _ in module.collectives).items()
                )
                members = f"{placement.n_members} as {placement.n_padded}"
                rows.append(
                    [
                        preset,
                        count,
                        members,
                        mesh,
                        kind,
                        module.n_kernels,
                        collectives or "none",
                        f"{n_bytes / 1e6:,.0f}",
                    ]
                )
                found += [
                    f"{preset}, {kind}, {count} cards: {fault}"
                    for fault in faults(preset, kind, placement, module)
                ]
    header = ["preset", "cards", "members", "mesh", "program", "kernels", "collectives", "MB a card"]
    print_table(
        f"For H100s, on {args.rows:,} rows of {args.features} features; training is per step", header, rows
    )
    print(*found or ["No faults."], sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
