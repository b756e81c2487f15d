import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jmlp.sklearn.encoding import TableEncoder, as_frame


def encode(table, other=None):
    """The matrix as the network sees it."""
    encoder = TableEncoder(as_frame(table))
    matrix = encoder.transform(as_frame(table if other is None else other))
    scaling = encoder.scaling(matrix.shape[1])
    return (matrix - scaling["shift"]) / scaling["scale"]


CLEAN = pd.DataFrame(
    {
        "number": [1.5, np.nan, 3.0, 4.0, 9.0],
        "count": [1.0, 2.0, np.nan, 4.0, 5.0],
        "flag": [1.0, 0.0, 1.0, np.nan, 0.0],
        "town": ["a", "b", None, "a", "c"],
        "day": pd.to_datetime(["2020-01-01", "2020-03-05", None, "2021-01-01", "2022-07-04"]),
    }
)


def test_numbers_are_scaled_by_median_and_quartiles_and_gaps_are_flagged():
    expected = [[-1, 0], [-0.5, 0], [0, 0], [0.5, 0], [48.5, 0], [0, 1]]
    np.testing.assert_allclose(encode([[1], [2], [3], [4], [100], [None]]), expected)


@pytest.mark.parametrize(
    "table",
    [
        CLEAN.convert_dtypes().astype({"flag": "boolean"}),
        CLEAN.astype({"town": "category"}),
        CLEAN.astype(object),
        CLEAN.assign(town=[" a", "b ", "", "a", "c"]),
        CLEAN.assign(day=CLEAN.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        pd.read_csv(io.StringIO(CLEAN.to_csv(index=False)), dtype=str),
        pl.read_csv(io.StringIO(CLEAN.to_csv(index=False)), try_parse_dates=True),
    ],
    ids=["nullable", "category", "objects", "blanks", "time zone", "all text", "polars"],
)
def test_any_form_of_a_table_is_encoded_alike(table):
    np.testing.assert_allclose(encode(table), encode(CLEAN), atol=1e-6)


def test_a_huge_offset_keeps_its_detail_and_a_constant_is_ignored():
    table = pd.DataFrame({"time": 1_700_000_000_000 + np.arange(5), "same": 0.1})
    expected = np.column_stack([np.arange(-1, 1.5, 0.5), np.zeros(5)])
    np.testing.assert_array_equal(encode(table, table.assign(same=7.0)), expected)


def test_an_unseen_category_matches_none():
    np.testing.assert_array_equal(encode([["a"], ["b"]], [["b"], ["new"]]), [[0, 1], [0, 0]])


def test_many_distinct_values_take_one_column_and_a_bounded_table():
    ids = pd.Series(np.arange(100_000)).map("id{}".format)
    encoder = TableEncoder(pd.DataFrame({"id": ids, "shop": ids.str[:6]}))
    assert encoder.sizes[0] <= 2 < encoder.sizes[1] <= 2002
    assert encoder.transform(pd.DataFrame({"id": ["x"], "shop": ["y"]})).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0, np.inf] * 15, "row 1 is inf"),
        ([1j] * 30, "Complex"),
        ([[1, 2]] * 30, "unhashable"),
        ([*map(str, np.arange(29.0)), "n/a"], "also 'n/a'"),
        ([f"{day}/02/2020" for day in range(1, 31)], "day or month first"),
    ],
)
def test_what_cannot_be_used_is_named(values, message):
    with pytest.raises((TypeError, ValueError), match=f"Column 'odd' cannot be used.*{message}"):
        encode(pd.DataFrame({"fine": range(30), "odd": values}))


@pytest.mark.parametrize("form", ["{:,.0f}", "${:,.2f}", "{:.1f}%", "0,{:.0f}"])
def test_formatted_numbers_are_not_taken_for_ids(form):
    frame = pd.DataFrame({"price": [form.format(n) for n in np.linspace(100, 9000, 50)]})
    with pytest.raises(ValueError, match=r"'price'.*a unit or a comma"):
        TableEncoder(frame)


def test_padded_codes_match_the_integers_that_a_file_reader_makes_of_them():
    encoder = TableEncoder(pd.DataFrame({"zone": ["00", "01", "10"]}))
    np.testing.assert_array_equal(encoder.transform(pd.DataFrame({"zone": [0, 1, 10]})), np.eye(3))
