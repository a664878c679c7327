import numpy as np
import pytest

from bayesmorph.kernels import circuits
from bayesmorph.kernels.codegen import gates
from bayesmorph.kernels.codegen.gates import Traced


def tangle(wires):
    """Sums, comparisons and constants of 12 wires."""
    numbers = [circuits.count(wires[i : i + 6]) for i in (0, 3, 6)]
    most, tied = circuits.greatest(numbers)
    return [*most, *tied, circuits.greater(numbers[0], wires[:2]), wires[0] ^ wires[0], ~wires[1], wires[2]]


@pytest.mark.parametrize("circuit", [circuits.count, tangle])
def test_a_cover_computes_what_the_circuit_does(circuit):
    cases = np.arange(4096) >> np.arange(12)[:, None] & 1
    inputs = [Traced(None) for _ in cases]
    outputs, values = circuit(inputs), dict(zip(inputs, cases, strict=True))
    for wire, (feeding, table) in gates.cover(outputs).items():
        assert len(feeding) <= 3
        values[wire] = table >> sum(values[each] << 2 - i for i, each in enumerate(feeding)) & 1
    for wire, expected in zip(outputs, circuit(list(cases)), strict=True):
        assert (values[wire] == expected & 1).all()


def test_a_full_adder_takes_two_gates():
    assert len(gates.cover(circuits.count([Traced(None) for _ in range(3)]))) == 2
