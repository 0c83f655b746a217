import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from medledger.schemas.canonical import canonical_each, canonical_json, parse_json
from medledger.schemas.limits import MAX_BODY_BYTES, MAX_DEPTH, BodyGauge
from medledger.schemas.refusals import InvalidError, RefusalError, TooLargeError

texts = st.text() | st.text('"\\[]{}:,.0e-+ \x7f\x00é')
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(-9e18, 9e18) | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
)


def by_the_book(value):
    if isinstance(value, dict):
        return (
            "{" + ",".join(f"{json.dumps(k)}:{by_the_book(value[k])}" for k in sorted(value)) + "}"
        )
    if isinstance(value, list):
        return "[" + ",".join(map(by_the_book, value)) + "]"
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def depth_of(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@settings(max_examples=600)
@given(values)
def test_the_fast_path_spells_every_value_by_the_book(value):
    assert canonical_json(value).decode() == by_the_book(value)
    assert canonical_each([value, 1]) == [canonical_json(value), b"1"]


@given(values, st.booleans())
def test_any_spelling_parses_to_the_same_canonical_form(value, ascii_only):
    spelled = json.dumps(value, indent=1, ensure_ascii=ascii_only).encode()
    assert canonical_json(parse_json(spelled)) == canonical_json(value)


@pytest.mark.parametrize(
    ("value", "spelled"),
    [
        (3.0, "3"),
        (-0.0, "0"),
        (1e16, "10000000000000000"),
        (0.0001, "0.0001"),
        (0.00001, "1e-05"),
        ([1.5e-7], "[1.5e-07]"),
        ([100.00001, -0.00001, 10.0], "[100.00001,-1e-05,10]"),
        (["\\", 1.0, '"1.0,', 2.0], '["\\\\",1,"\\"1.0,",2]'),
        ("\x7fé😀", '"\\u007f\\u00e9\\ud83d\\ude00"'),
        ({"😀": 1, "\uffff": 2}, '{"\\uffff":2,"\\ud83d\\ude00":1}'),
    ],
)
def test_the_spellings_on_which_libraries_differ(value, spelled):
    assert canonical_json(value).decode() == spelled


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b'{"a":{"b":1,"b":1}}', "b: the key appears twice"),
        (b'{"a":1,"a":"\\u003a"}', "a: the key appears twice"),
        (b'{"a":1,"\\u0061":2}', "a: the key appears twice"),
        (b'{"a":[NaN]}', "a[0]: NaN"),
        (b'{"a":1e999}', "a: NaN and infinities"),
        (b'{"a":18446744073709551616}', "a: a whole number must fit"),
        (b'{"a":-9223372036854775809}', "a: a whole number must fit"),
        (b'{"a":1e30}', "a: a whole number must fit"),
        (b"9" * 5000, "a whole number must fit"),
        (b'{"a":"\\ud800"}', "a: the text holds a lone surrogate"),
        (b'{"a":"\xe9"}', "not UTF-8 at byte 6"),
        (b'{\n"a":}', "line 2, column 5"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_has_no_canonical_form_is_refused_by_name(text, cause):
    with pytest.raises(RefusalError) as refused:
        parse_json(text)
    assert cause in str(refused.value)


@pytest.mark.parametrize("value", [float("nan"), [float("inf")], {1: 2}, {"a": {1}}, 2**64])
def test_python_values_that_json_cannot_hold_are_refused(value):
    with pytest.raises(InvalidError):
        canonical_json(value)


@given(values, st.integers(1, 9), st.booleans())
def test_depth_is_gauged_exactly_however_the_body_is_cut(value, step, too_deep):
    around = MAX_DEPTH - depth_of(value) + too_deep
    body = b"[" * (around - 1) + b'["\\\\",' + json.dumps(value).encode() + b"]" * around
    gauge, refused = BodyGauge(), False
    try:
        for at in range(0, len(body), step):
            gauge.feed(body[at : at + step])
    except InvalidError:
        refused = True
    assert refused == too_deep


def test_size_is_refused_at_the_first_byte_past_the_limit():
    gauge = BodyGauge()
    gauge.feed(b" " * MAX_BODY_BYTES)
    with pytest.raises(TooLargeError):
        gauge.feed(b" ")
