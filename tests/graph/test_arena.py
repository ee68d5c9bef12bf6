"""The planner that lays blocks out by their lifetimes. It needs no device."""

import itertools

import numpy as np
import pytest
from clquant import _core

NO_LIMIT = 2**62


def laid_out(blocks, largest_bank=NO_LIMIT):
    """Checks the places, and gives each bank's size."""
    placed = list(zip(blocks, _core.lay_out(blocks, largest_bank), strict=True))
    for (a, (bank, start)), (b, (other_bank, other)) in itertools.combinations(placed, 2):
        if bank == other_bank and a[1] <= b[2] and b[1] <= a[2]:
            assert start + a[0] <= other or other + b[0] <= start
    banks = {}
    for (size, _, _, starts_bank), (bank, offset) in placed:
        assert offset == 0 or (not starts_bank and offset + size <= largest_bank)
        banks[bank] = max(banks.get(bank, 0), offset + size)
    return [banks[bank] for bank in range(len(banks))]


def largest_live_set(blocks):
    return max(
        sum(size for size, first, last, _ in blocks if first <= born[1] <= last) for born in blocks
    )


def network(random, count, long_lived):
    """Each value lives until the next node, and some far longer."""
    lives = np.where(random.random(count) < long_lived, random.integers(2, 12, count), 1)
    sizes = random.choice([1, 2, 3, 4, 6, 8, 12], count) * 2 ** random.integers(8, 11, count)
    return [(int(sizes[at]), at, at + int(lives[at]), False) for at in range(count)]


@pytest.mark.parametrize("long_lived", [0, 0.2, 0.6])
def test_an_arena_is_within_a_fifth_of_the_largest_live_set(random, long_lived):
    for count in random.integers(2, 120, 40):
        blocks = network(random, count, long_lived)
        [size] = laid_out(blocks)
        assert size <= 1.2 * largest_live_set(blocks)


def test_a_chain_on_which_the_largest_first_wastes_two_fifths():
    assert laid_out([(size, at, at + 1, False) for at, size in enumerate([3, 2, 2, 3])]) == [5]


def test_banks_keep_to_the_largest_buffer_and_some_blocks_start_one(random):
    for _ in range(20):
        blocks = [(*each[:3], random.random() < 0.2) for each in network(random, 30, 0.3)]
        assert len(laid_out(blocks, 12 << 10)) > 1
    assert sorted(laid_out([(9, 0, 0, False), (2, 0, 0, False), (2, 0, 0, False)], 4)) == [4, 9]
    assert laid_out([]) == []
