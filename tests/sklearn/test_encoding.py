import datetime
import decimal
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jmlp.sklearn.encoding import TableEncoder
from jmlp.sklearn.tables import as_table, declared_categories


def learn(table):
    return TableEncoder.learn(as_table(table), declared_categories(table))


def encode(table, other=None):
    """The matrix as the network sees it, without its padding."""
    encoder = learn(table)
    matrix, scaling = (
        encoder.transform(as_table(table if other is None else other)),
        encoder.scaling(),
    )
    end = encoder.width - len(encoder.sizes)
    scaled = (matrix - scaling["shift"]) / scaling["scale"]
    return np.delete(scaled, np.s_[end - encoder.padding : end], axis=1)


def column(values):
    return pd.DataFrame({"odd": values})


def kind(values):
    return learn(column(values).assign(other=range(len(values)))).describe().loc["odd", "kind"]


CLEAN = pd.DataFrame(
    {
        "number": [1.5, np.nan, 3.0, 4.0, 9.0],
        "count": [1.0, 2.0, np.nan, 4.0, 5.5],
        "flag": [1.0, 0.0, 1.0, np.nan, 0.0],
        "town": ["a", "b", None, "a", "c"],
        "day": pd.to_datetime(["2020-01-01", "2020-03-05", None, "2021-01-01", "2022-07-04"]),
    }
)
DAYS = pd.Series(pd.date_range("2019-12-20", periods=60))
TIMES = DAYS + pd.to_timedelta(np.arange(60) * 23, "min")
AMOUNTS = np.arange(60) * 70.25 - 1000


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
        CLEAN.assign(count=[decimal.Decimal(str(n)) if n > 0 else None for n in CLEAN["count"]]),
        CLEAN.assign(day=CLEAN.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        CLEAN.assign(day=CLEAN.day.dt.to_period("D")),
        pd.read_csv(io.StringIO(CLEAN.to_csv(index=False)), dtype=str),
        pl.read_csv(io.StringIO(CLEAN.to_csv(index=False)), try_parse_dates=True),
        pa.table(CLEAN),
        CLEAN.to_dict("records"),
        CLEAN.to_dict("list"),
    ],
)
def test_any_form_of_a_table_is_encoded_alike(table):
    np.testing.assert_allclose(encode(table), encode(CLEAN), atol=1e-6)


def test_a_dates_parts_are_those_of_pandas():
    times = pd.Series(pd.date_range("1967-12-25", periods=500, freq="37h"))
    expected = np.column_stack([times.dt.day_of_year, times.dt.day_of_week, times.dt.hour])
    table = as_table(column(times))
    np.testing.assert_allclose(learn(column(times)).transform(table)[:, 1:], expected)


@pytest.mark.parametrize(
    ("times", "form"),
    [(DAYS, form) for form in ["%Y/%m/%d", "%m/%d/%y", "%d/%m/%Y", "%d.%m.%Y", "%d %b %Y"]]
    + [(DAYS, form) for form in ["%d-%b-%y", "%B %d, %Y", "%a, %d %B %Y"]]
    + [(TIMES, form) for form in ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%M:%SZ"]],
)
def test_dates_are_read_in_any_spelling(times, form):
    written, expected = column(times.dt.strftime(form)), encode(column(times))
    np.testing.assert_array_equal(encode(written), expected)
    # The 2nd of January alone does not show the order of day and month, but training did.
    np.testing.assert_array_equal(encode(written, written[13:14]), expected[13:14])


@pytest.mark.parametrize("form", ["%H:%M", "%H:%M:%S", "%I:%M %p", datetime.time])
def test_times_of_day_are_durations_since_midnight(form):
    written = TIMES.dt.strftime(form) if isinstance(form, str) else TIMES.dt.time
    np.testing.assert_array_equal(encode(column(written)), encode(column(TIMES - DAYS)))


@pytest.mark.parametrize(
    "spell",
    [
        "{} kg".format,
        "${:,.2f}".format,
        "{}%".format,
        "{:e}".format,
        lambda n: f"({-n})" if n < 0 else str(n),
        lambda n: f"{n:,.2f} €".translate(str.maketrans(",.", ".,")),
        lambda n: f"{n:,.2f}".translate(str.maketrans(",.", "\xa0,")),
    ],
)
def test_numbers_are_read_in_any_spelling(spell):
    written = column(list(map(spell, AMOUNTS)))
    np.testing.assert_allclose(encode(written), encode(column(AMOUNTS)), atol=1e-6)


@pytest.mark.parametrize("values", [DAYS, DAYS[:6], pd.Series(AMOUNTS)])
def test_a_word_among_dates_or_numbers_is_a_missing_value(values):
    written = values.astype(str).mask(values.index == 3, "unknown")
    np.testing.assert_array_equal(
        encode(column(written)), encode(column(values.drop(3).reindex(values.index)))
    )


@pytest.mark.parametrize(
    ("levels", "later", "places"),
    [
        (["false", "true", "unsure"], [True, False], [1, 0]),
        (["Lyon", "Oslo"], ["OSLO", " lyon"], [1, 0]),
        (pd.Categorical([1, 2]), ["2.0", "1"], [1, 0]),
        (pd.Categorical([0.1, 0.2]), np.float32([0.2, 0.1]), [1, 0]),
        (["None", "Some"], [np.nan, "None"], [0, 0]),
        (["00", "01", "10"], [0, 1, 10], [0, 1, 2]),
        (["A", "a"], ["a", "A"], [1, 0]),
        (["a", "b"], ["b", "new"], [1, -1]),
    ],
)
def test_levels_match_whatever_a_file_made_of_them(levels, later, places):
    expected = np.equal.outer(places, range(len(levels)))
    np.testing.assert_array_equal(encode(column(levels), column(later)), expected)


CODES = [str(100 + n % 30) for n in range(120)]


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame({"code": pl.Series(CODES, dtype=pl.Categorical)}),
        pl.DataFrame({"code": pl.Series(CODES, dtype=pl.Enum(CODES[:30]))}),
        pa.table({"code": pa.array(CODES).dictionary_encode()}),
    ],
)
def test_a_declared_category_of_digits_is_one(table):
    assert learn(table).describe()["kind"].tolist() == ["category"]


@pytest.mark.parametrize(
    ("train", "later", "same_as"),
    [
        ([None] * 30, ["text"], [None]),
        (range(100, 130), ["136A"], [None]),
        ([*map(str, range(100, 130)), "136A"], ["137B", "105"], [None, 105]),
        ([True, False] * 15, ["True", "FALSE"], [True, False]),
        (TIMES - DAYS, ["0 days 01:00:00", "PT2H"], pd.to_timedelta([1, 2], "h")),
    ],
)
def test_later_files_may_bring_a_column_in_another_type(train, later, same_as):
    train, later, same_as = (column(v).assign(x=range(len(v))) for v in (train, later, same_as))
    np.testing.assert_array_equal(encode(train, later), encode(train, same_as))


@pytest.mark.parametrize(
    ("train", "later", "message"),
    [
        ([1.0, np.inf] * 15, None, "row 1 is inf"),
        ([1j] * 30, None, "Complex"),
        ([[1, 2]] * 30, None, "unhashable"),
        ([*map(str, np.arange(29.0)), "<0.5"], None, "also '<0.5'"),
        ([*DAYS.astype(str), "2020-02-31"], None, "also '2020-02-31'"),
        ([f"01/{1 + n % 12}/{2000 + n}" for n in range(30)], None, "order of day, month"),
        (DAYS.dt.strftime("%y/%m/%d"), None, "order of day, month"),
        ([f"{n},500" for n in range(1, 31)], None, "decimals or thousands"),
        ([f"{n} {'kg' if n % 2 else 'lb'}" for n in range(30)], None, "mixes the units"),
        ([f"{n} kg" for n in range(30)], ["3 lb"], "in kg in training, and now holds '3 lb'"),
        ([f"{n}%" for n in range(30)], [0.5], "in % in training"),
        (DAYS, [1577836800], "dates in training"),
        (DAYS, ["01/02/2020"], "order of day, month"),
        (DAYS.dt.strftime("%m/%d/%Y"), ["31/01/2020"], "month first in training"),
        (TIMES - DAYS, [60000], "durations"),
        (["Lyon", "Oslo"], ["FR", "NO"] * 10, "none of its values"),
        (["007", "7"], [7], "could be any of"),
    ],
)
def test_what_is_ambiguous_or_unusable_is_named(train, later, message):
    with pytest.raises((TypeError, ValueError), match=f"Column 'odd' cannot be used.*{message}"):
        encode(column(train), None if later is None else column(later))


def test_a_huge_offset_keeps_its_detail_and_a_constant_is_ignored():
    table = pd.DataFrame({"time": 1_700_000_000_000 + np.arange(5), "same": 0.1})
    expected = np.column_stack([np.arange(-1, 1.5, 0.5), np.zeros(5)])
    np.testing.assert_array_equal(encode(table, table.assign(same=7.0)), expected)


def test_ids_are_unused_and_many_levels_take_one_column_and_a_bounded_table():
    ids = pd.Series(np.arange(20_000)).map("id{}".format)
    encoder = learn(pd.DataFrame({"id": ids, "shop": ids.str[:6]}))
    assert encoder.describe()["kind"].tolist() == ["unused", "category"]
    assert encoder.sizes == [2048]
    assert encoder.transform(as_table({"shop": "new"})).tolist() == [[0]]


def test_free_text_becomes_flags_of_its_words():
    reviews = column([f"Order {n} was {'good' if n % 3 else 'BAD'}!" for n in range(60)])
    assert learn(reviews).kinds[0].words == ("good", "bad")
    assert encode(reviews, column(["bad, not good", "Bad", None])).tolist() == [
        [1, 1],
        [0, 1],
        [0, 0],
    ]


@pytest.mark.parametrize(
    "values",
    [
        [f"{n % 30}{'ABC'[n % 3]}" for n in range(120)],
        [f"1.{n % 6}.{n % 5}" for n in range(120)],
        [f"{n % 30:05}" for n in range(120)],
        [f"{n % 30}-{n % 30 + 5}" for n in range(120)],
    ],
    ids=["seats", "versions", "postal codes", "ranges"],
)
def test_codes_that_resemble_numbers_or_dates_stay_categories(values):
    assert kind(values) == "category"
