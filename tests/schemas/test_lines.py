from hypothesis import given
from hypothesis import strategies as st

from medledger.schemas.lines import lines_within, split_lines


@given(st.lists(st.sampled_from([b"\n", b"\r", b"\0", b"ab"])), st.none() | st.integers(0, 6))
def test_lines_are_cut_as_split_cuts_them(pieces, most):
    data = b"".join(pieces)
    assert split_lines(data, most) == data.split(b"\n", -1 if most is None else most)


@given(st.text("a\n").map(str.encode), st.integers(0, 6), st.integers(0, 6))
def test_some_lines_are_those_that_a_slice_of_all_would_give(data, start, stop):
    assert lines_within(data, start, stop) == data.split(b"\n")[start:stop]
