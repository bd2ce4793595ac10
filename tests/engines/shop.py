"""Two small tables with one planted cause of each kind, in every type that all engines have."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache
from random import Random

import pyarrow as pa

ROW_COUNT = 1500
# A collation that ignores case or trailing spaces would merge the first three.
CHANNELS = ["web", "Web", "web ", "o'neil\\", "phone"]


def build_customers():
    return pa.table(
        {"id": range(60), "tier": [["gold", "plain", "guest"][i % 3] for i in range(60)]}
    )


def build_sales():
    random = Random(1)
    return pa.Table.from_pylist([_build_sale(index, random) for index in range(ROW_COUNT)], _SCHEMA)


@cache
def load_tables(engine):
    engine.save("customers", build_customers(), ["PRIMARY KEY (id)"])
    keys = ["PRIMARY KEY (id)", "FOREIGN KEY (customer_id) REFERENCES customers (id)"]
    engine.save("sales", build_sales(), keys)
    return engine


_SCHEMA = pa.schema(
    {
        **dict.fromkeys(["id", "customer_id", "items", "age", "points"], pa.int64()),
        **dict.fromkeys(["channel", "coupon", "city", "zip", "note", "outcome"], pa.string()),
        **dict.fromkeys(["weight", "height", "tax", "fee", "unused"], pa.float64()),
        "price": pa.decimal128(10, 2),
        "gift": pa.bool_(),
        "due": pa.date32(),
        "placed": pa.timestamp("us"),
    }
)


def _build_sale(index, random):
    channel, gift = random.choice(CHANNELS), random.random() < 0.3
    price, customer = Decimal(random.randrange(100, 20_000)) / 100, random.randrange(60)
    placed = datetime(2024, 1, 1, 20) + timedelta(minutes=29 * index)
    has_address, is_good = random.random() > 0.1, random.random() < (0.9 if gift else 0.3)
    return {
        "id": index,
        "customer_id": customer,
        "channel": channel,
        "gift": gift,
        "price": price,
        "placed": placed,
        "due": date(2024, 3, 1) + timedelta(random.randrange(90)),
        "items": random.randrange(1, 5),
        "weight": None if channel == "Web" else round(random.uniform(0.1, 9), 1),
        "coupon": None if channel == CHANNELS[3] and random.random() < 0.7 else "c",
        "height": None if gift or random.random() < 0.005 else random.random(),
        "tax": None if price > 150 and random.random() < 0.8 else 0.2,
        "fee": None if date(2024, 1, 10) <= placed.date() < date(2024, 1, 13) else 1.5,
        "points": None if customer % 3 == 2 and random.random() < 0.9 else random.randrange(9),
        "city": random.choice(["Köln", "Oslo"]) if has_address else None,
        "zip": f"z{random.randrange(9)}" if has_address else None,
        "note": random.choice(["fine", "late", "fine", "", "N/A"]),
        "age": -999 if random.random() < 0.05 else random.randrange(18, 80),
        "outcome": None if random.random() < 0.03 else "kept" if is_good else "returned",
    }
