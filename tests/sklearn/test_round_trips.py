"""A table that has passed through a file or another library gets the same predictions."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.sklearn.frames import regressor

ROWS = 160


def random_frame(rng):
    """A column of every type, a random half of them with gaps."""

    def of(*levels):
        return rng.choice(levels, ROWS)

    def whole(end):
        return rng.integers(end, size=ROWS)

    times = pd.Series(pd.Timestamp("2019-06-01") + pd.to_timedelta(whole(10**8), "s"))
    columns = {
        "float": rng.normal(size=ROWS).round(6),
        "float32": np.float32(whole(999) / 10),
        "integer": pd.array(whole(50), "Int64"),
        "huge": 10**12 + whole(99),
        "boolean": pd.array(of(True, False), "boolean"),
        "answer": of("true", "false", "unsure"),
        "town": of("Oslo", "São Paulo", "None", 'a "b", c'),
        "zone": of("007", "010", "100"),
        "grade": pd.Categorical(whole(4)),
        "dose": pd.Categorical(of(0.1, 0.25, 1.0)),
        "shop": pd.Categorical((100 + whole(30)).astype(str)),
        "id": [f"{n}{'' if n % 50 else 'A'}" for n in 1000 + rng.permutation(ROWS)],
        "weight": [f"{n / 10} kg" for n in whole(999)],
        "review": [f"order {n} was {word}" for n, word in enumerate(of("good", "bad", "late"))],
        "time": times,
        "zoned": times.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"),
        "day": times.dt.date,
        "written": times.dt.strftime(["%d/%m/%Y", "%m/%d/%y", "%d %b %Y"][rng.integers(3)]),
        "clock": times.dt.time,
        "wait": pd.to_timedelta(whole(10**6) - 10**5, "s"),
        "empty": np.nan,
    }
    frame = pd.DataFrame(columns)
    return frame.mask((rng.random(frame.shape) < 0.1) & (rng.random(frame.shape[1]) < 0.5))


def csv(frame):
    return io.BytesIO(frame.to_csv(index=False).encode())


def records(frame):
    return frame.to_json(orient="records", date_format="iso")


TRIPS = {
    "CSV": lambda frame: pd.read_csv(csv(frame)),
    "CSV as text": lambda frame: pd.read_csv(csv(frame), dtype=str, keep_default_na=False),
    "CSV into polars": lambda frame: pl.read_csv(csv(frame), infer_schema_length=None),
    "Parquet": lambda frame: pd.read_parquet(io.BytesIO(frame.to_parquet())),
    "JSON records": lambda frame: json.loads(records(frame)),
    "JSON into pandas": lambda frame: pd.read_json(io.StringIO(records(frame))),
    "polars": pl.from_pandas,
    "Arrow": pa.table,
    "Arrow in pandas": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 10))]
)
def test_predictions_survive_any_trip(seed):
    rng = np.random.default_rng(seed)
    frame = random_frame(rng)
    fitted = regressor(max_iter=2, n_members=1).fit(frame, rng.normal(size=ROWS))
    assert (fitted.describe_columns()["kind"] == "unused").sum() == 1
    expected = fitted.predict(frame)
    # A file of few rows gives its reader little to infer the types from.
    for count in ROWS, 5, 1:
        for name, trip in TRIPS.items():
            rows = rng.permutation(ROWS)[:count]
            part = frame.assign(extra="x").iloc[rows].sample(frac=1, axis=1, random_state=rng)
            found = fitted.predict(trip(part))
            np.testing.assert_allclose(found, expected[rows], atol=1e-5, err_msg=name)
