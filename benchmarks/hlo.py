"""Count the kernels and find the collectives in the text of a program that XLA has compiled."""

import re

import numpy as np

COLLECTIVE = re.compile(
    r"all-reduce|all-gather|all-to-all|reduce-scatter|collective-(permute|broadcast)|send|recv"
)
INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?[\w.-]+ = .*? ([a-z][\w-]*)\(")
NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "partition-id", "replica-id"}


class Module:
    def __init__(self, text: str, *, loop_only: bool = False) -> None:
        """With `loop_only`, it counts one turn of the program's longest loop, which is a training step."""
        self.computations = {
            name: (bool(entry), body.splitlines())
            for entry, name, body in re.findall(
                r"^(ENTRY )?%?([\w.-]+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S
            )
        }
        start = next(name for name, (is_entry, _) in self.computations.items() if is_entry)
        if loop_only:
            start = max(
                re.findall(r"body=%?([\w.-]+)", "".join(self.computations[start][1])), key=self._count
            )
        self.n_kernels = self._count(start)
        # Each one's kind and its groups of devices, wherever it is. No groups means all the devices.
        self.collectives = [
            (kind[0], _groups(line))
            for line in text.splitlines()
            if (found := INSTRUCTION.match(line))
            and (kind := COLLECTIVE.match(found[1]))
            and not found[1].endswith("-done")
        ]

    def _count(self, computation: str) -> int:
        """An inner loop counts for each turn, and a branch for its cheapest side, which most steps take."""
        total = 0
        for line in self.computations[computation][1]:
            operation = found[1] if (found := INSTRUCTION.match(line)) else "constant"
            if operation == "while":
                turns = re.search(r'known_trip_count":\{"n":"(\d+)', line)
                total += int(turns[1] if turns else 1) * self._count(re.findall(r"body=%?([\w.-]+)", line)[0])
            elif operation == "conditional":
                branches = re.findall(
                    r"(?:true_computation=|false_computation=|branch_computations=\{)([^}]*?)(?=\}|, \w+=|$)",
                    line,
                )
                total += min(map(self._count, re.findall(r"[\w.-]+", " ".join(branches))))
            elif operation == "call":
                total += self._count(re.findall(r"to_apply=%?([\w.-]+)", line)[0])
            else:
                total += operation not in NO_KERNEL and not operation.endswith("-done")
        return total


def _groups(line: str) -> list[list[int]]:
    if listed := re.search(r"(?:replica_groups|source_target_pairs)=\{(\{[\d,{}]*\})\}", line):
        return [list(map(int, group.split(","))) for group in re.findall(r"\{([\d,]+)\}", listed[1])]
    if iota := re.search(r"replica_groups=\[([\d,]+)\]<=\[([\d,]+)\](?:T\(([\d,]+)\))?", line):
        shape, sizes, order = (list(map(int, part.split(","))) if part else None for part in iota.groups())
        return (
            np.arange(np.prod(sizes))
            .reshape(sizes)
            .transpose(order or range(len(sizes)))
            .reshape(shape)
            .tolist()
        )
    return []
