"""Tables in which every value is real and every gap is intended, so `repair` may change nothing."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_ROW_COUNT = 600


def build_control_tables(seed: int = 0) -> dict[str, pd.DataFrame]:
    random = np.random.default_rng(seed)

    def draw(values: Sequence[object]) -> pd.Series:
        return pd.Series([values[index] for index in random.integers(len(values), size=_ROW_COUNT)])

    def mix_in(value: object, values: Sequence[object], share: float = 0.05) -> pd.Series:
        return draw(values).mask(random.random(_ROW_COUNT) < share, value)

    def keep_share(values: pd.Series, share: float) -> pd.Series:
        return values.where(random.random(_ROW_COUNT) < share)

    stems = [start + end for start in "bdhlmrst" for end in ("an", "ee", "ill", "ong", "oss")]
    columns = {
        "price": draw([9.99, 19.99, 29.99, 49.99, 99.99]),
        "tier": draw([1, 5, 10, 50, 999]),
        "refund": mix_in(-50, range(10, 400)),
        "capital_gain": mix_in(99999, range(20_000)),
        "founded": mix_in(pd.Timestamp("1970-01-01"), [*pd.date_range("1990", periods=900)]),
        "region": draw(["NA", "EMEA", "APAC"]),
        "country": mix_in("NA", [first + second for first in "ABCDEFGH" for second in "EMRTZ"]),
        "element": draw(["Na", "K", "Cl", "Fe", "Mg"]),
        "book_status": mix_in("missing", ["on shelf", "on loan"]),
        "availability": mix_in("Not Available", ["Available", "Preorder"]),
        "answer": mix_in("N/A", ["Yes", "No"]),
        "json_type": mix_in("null", ["string", "number", "object"]),
        "surname": mix_in("Null", [stem.title() for stem in stems]),
        "upper_case_surname": mix_in("NULL", [stem.upper() for stem in stems]),
        "language": mix_in("nan", stems),
        "sign": draw(["+", "-", "?", "."]),
    }
    tables = {name: pd.DataFrame({name: values}) for name, values in columns.items()}

    invoices = pd.DataFrame({"qty": draw(range(2, 40)), "price": draw(range(3, 900))})
    amount = invoices.qty * invoices.price
    tables["unpaid_invoices"] = invoices.assign(amount_paid=keep_share(amount, 0.7))
    tables["few_unpaid_invoices"] = invoices.assign(amount_paid=keep_share(amount, 0.98))
    tables["unshipped_items"] = invoices.assign(
        total=amount, qty_shipped=keep_share(invoices.qty, 0.9)
    )
    inspected_on = draw([*pd.date_range("2024", periods=40)])
    grade = keep_share(draw("ABC"), 0.6)
    tables["ungraded_inspections"] = pd.DataFrame(
        {"inspected_on": inspected_on, "grade": grade, "graded_on": inspected_on[grade.notna()]}
    )
    plan = draw(range(12))
    tables["uncancelled_plans"] = pd.DataFrame(
        {"plan": plan, "cancellation_fee": keep_share(plan * 7 % 11 + 5, 0.4)}
    )
    return tables
