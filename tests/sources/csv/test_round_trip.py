"""Property test: a random table round-trips through a random CSV dialect."""

import csv
import gzip
import io
import os
import random
from datetime import date, timedelta

import pytest

from nullbayes.sources.csv import layout
from tests.sources.loading import load_table

NAMES = ["1st", "order", "first name", 'a"b', "a.b", "größe", "count", "n", "x,y", "p;q", "it's"]
NAMES += ["[red]", "select", "%", "a\\b", "rowid", "t", "€", "#", "value"]
WORDS = [
    "red",
    "a, b",
    'say "hi"',
    "two\nlines",
    "x;y",
    "p|q",
    "né",
    "#1 pick",
    "None",
    "tab\there",
]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y"]
VALUE_GENERATORS = {
    "integer": lambda rng: rng.randint(-999, 99_999),
    "float": lambda rng: rng.randint(-9999, 9999) + rng.choice([0.25, 0.5, 0.75]),
    "text": lambda rng: rng.choice(WORDS),
    "date": lambda rng: date(2020, rng.randint(1, 12), 13) + timedelta(rng.randint(0, 14)),
}


def generate_table(rng):
    kinds = ["integer", *rng.choices(list(VALUE_GENERATORS), k=rng.randint(1, 7))]
    rates = [rng.choice([0, 0.2, 0.7]) for _ in kinds]
    rows = [
        [
            None if rng.random() < rate else VALUE_GENERATORS[k](rng)
            for k, rate in zip(kinds, rates, strict=True)
        ]
        for _ in range(rng.randint(1, 60))
    ]
    # A number proves the marker, and a last row without a value would be padding.
    rows += [
        [None, *(VALUE_GENERATORS[k](rng) for k in kinds[1:])],
        [VALUE_GENERATORS[k](rng) for k in kinds],
    ]
    return rng.sample(NAMES, len(kinds)), [tuple(row) for row in rows]


def serialize_table(names, rows, rng):
    delimiter, newline = rng.choice(",;\t|"), rng.choice(["\n", "\r\n"])
    marker, dates = rng.choice(["", "", "NA", "NULL", "\\N", "?"]), rng.choice(DATES)
    point = rng.choice(".,") if delimiter != "," else "."

    def format_cell(value):
        if isinstance(value, date):
            return value.strftime(dates)
        if isinstance(value, float):
            return str(value).replace(".", point)
        return marker if value is None else value

    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting)
    padding = delimiter * (len(names) - 1) + newline
    text.write(rng.choice(["", "", f"Sales report{newline}", f"Sales{padding}{padding}"]))
    writer.writerow(names)
    for row in rows:
        writer.writerow(map(format_cell, row))
        text.write(newline * (rng.random() < 0.02))
    text.write(rng.choice(["", "", newline, padding]))
    content = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
    return gzip.compress(content) if rng.random() < 0.2 else content


@pytest.mark.parametrize("seed", range(int(os.environ.get("NULLBAYES_SEEDS", "40"))))
def test_random_table_round_trips_in_random_dialect(write_file, monkeypatch, seed):
    rng = random.Random(seed)
    if seed % 2:
        monkeypatch.setattr(layout, "_HEAD_CHARACTERS", 100)  # leaves most rows unsampled
        monkeypatch.setattr(layout, "_HEAD_LINES", 20)
    names, rows = generate_table(rng)
    loaded = load_table(write_file(serialize_table(names, rows, rng)))
    assert (loaded.names, loaded.rows) == (names, rows)
