"""A tile that is cut into columns must hold just the entries that reading one by one finds."""

from contextlib import suppress
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import NO_PREVIOUS, Columns, Entry, chain_entries

TIMES = "2026-03-01T09:00:00.000000Z", "2026-03-01T09:00:00.000001Z"
STRETCH = st.tuples(
    st.sampled_from(["decision.recorded", "decision.reworded", "host.shipped"]),
    st.sampled_from(["a", "b", "longer"]),
    st.sampled_from(TIMES),
    st.integers(1, 12),
)


def chained(first, stretches):
    entries, rng = [], Random(first)
    for *alike, count in stretches:
        hashes = [rng.randbytes(32).hex().encode() for _ in range(count)]
        entries += chain_entries(first + len(entries), *alike, hashes, NO_PREVIOUS)[0]
    return entries


def read_by_columns(packed):
    rows = zip(*Columns.parse(packed), strict=True)
    return [(entry, *(field.decode("latin-1") for field in fields)) for entry, *fields in rows]


def read_one_by_one(packed):
    return [(entry, *map(str, Entry.parse(entry))) for entry in tiles.unpack_entries(packed)]


@given(st.sampled_from([0, 5, 95, 99_990, 10**18]), st.lists(STRETCH, min_size=1, max_size=14))
def test_columns_do_not_depend_on_how_entries_fall_into_stretches(first, stretches):
    packed = tiles.pack_entries(chained(first, stretches))
    assert read_by_columns(packed) == read_one_by_one(packed)


@pytest.mark.parametrize("instead", [b"", b"0", b"00", b'"', b"\n"])
def test_a_change_to_any_byte_of_a_stretch_is_refused_or_shows_in_its_column(instead):
    packed = tiles.pack_entries(chained(10, [("decision.recorded", "a", TIMES[0], 3)]))
    sound, unrefused = read_by_columns(packed), 0
    for at in range(len(packed)):
        changed = packed[:at] + instead + packed[at + 1 :]
        with suppress(ProofError):
            rows = read_by_columns(changed)
            unrefused += 1
            assert [row[0] for row in rows] == tiles.unpack_entries(changed)
            assert [row[1:] for row in rows] != [row[1:] for row in sound] or changed == packed
            assert all(row[5] == str(int(row[5])) for row in rows)
    assert bool(unrefused) == (len(instead) == 1)
