"""Generated orders and customers: complete, and with a fault for each kind of repair."""

from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa

ROW_COUNT = 600
TYPES = {"price": pa.decimal128(10, 2), "total": pa.decimal128(10, 2)}


def build_customers():
    codes = [f"K-{n:03}x" for n in range(400)]
    phones = [f"555-{n * 37 % 9973:04}" for n in range(400)]
    return pa.table({"code": codes, "phone": phones})


def build_complete_rows():
    random, people = np.random.default_rng(0), build_customers().to_pylist()
    rows = []
    for number in range(ROW_COUNT):
        customer, zip_, band, zone = (int(random.integers(n)) for n in (400, 40, 5, 6))
        qty, price = int(random.integers(2, 40)), Decimal(int(random.integers(101, 9000))) / 100
        net, tare = (round(float(random.uniform(1, 50)), 1) for _ in range(2))
        rows.append(
            {
                "id": number,
                "customer_code": people[customer]["code"],
                "phone": people[customer]["phone"],
                "zip": f"0{1000 + zip_}",
                "city": ("O'Fallon", "paris", "Paris", "Zürich", "a\\b")[zip_ % 5]
                + "s" * (zip_ // 20),
                "is_coastal": zip_ % 3 == 0,
                "opened": date(2020, 1, 1) + timedelta(zip_ * 11),
                "band": band,
                "zone": f"z{zone}",
                "postage": (band * 7 + zone * 3) % 11,
                "qty": qty,
                "price": price,
                "total": qty * price,
                "net": net,
                "tare": tare,
                "gross": round(net + tare, 1),
                "carrier": f"carrier {random.integers(8)}",
            }
        )
    return rows


NULLED_COLUMNS = (
    "phone",
    "city",
    "is_coastal",
    "opened",
    "postage",
    "qty",
    "total",
    "gross",
    "net",
)


def build_faulty_rows():
    """Return rows with at most one fault each, and the expected rows after all repairs."""
    rows, expected = build_complete_rows(), build_complete_rows()
    row_indices = iter(np.random.default_rng(1).permutation(ROW_COUNT).tolist())
    for column in NULLED_COLUMNS:
        for _ in range(6):
            rows[next(row_indices)][column] = None
    for padding_format in (" {}", "{}\r", "{}\xa0", "\t{} "):
        row = rows[next(row_indices)]
        row["customer_code"] = padding_format.format(row["customer_code"].upper())
    for _ in range(12):
        index = next(row_indices)
        rows[index]["carrier"], expected[index]["carrier"] = "#N/A", None
    return rows, expected


def build_table(rows):
    return pa.table({name: pa.array([r[name] for r in rows], TYPES.get(name)) for name in rows[0]})
