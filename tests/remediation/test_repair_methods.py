"""Which repairs are proposed, and which must not be."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import nullbayes
from nullbayes.core.rules import Mark
from nullbayes.core.settings import Settings, TableSettings
from tests import stores

ROW_COUNT = 500


@pytest.fixture
def random():
    return np.random.default_rng(3)


@pytest.fixture
def addresses(random):
    zips = random.integers(40, size=ROW_COUNT)
    frame = pd.DataFrame({"zip": [f"Z{n}" for n in zips], "city": [f"c{n % 13}" for n in zips]})
    return set_nulls(frame, "city")


def set_nulls(frame, column):
    row_indices = np.random.default_rng(4).permutation(len(frame))[:20]
    return frame.assign(**{column: frame[column].mask(frame.index.isin(row_indices))})


def list_repairs(source, column="*", **options):
    result = nullbayes.repair(source, column=column, **options)
    assert not result.errors
    return [(r.column, r.origin, r.rows) for r in result.repairs]


def test_one_contradicting_row_rejects_a_lookup(addresses):
    assert list_repairs(addresses) == [("city", "zip", 20)]
    addresses.loc[addresses.city.first_valid_index(), "city"] = "elsewhere"
    assert list_repairs(addresses) == []


def test_contradicting_row_outside_the_sample_rejects_a_lookup(tmp_path):
    script = """
        CREATE TABLE t AS SELECT n % 50 AS zip, CASE WHEN n = {} THEN 'typo'
        WHEN hash(n) % 100 > 0 THEN 'c' || n % 25 END AS city FROM range(300000) r(n)
    """
    assert len(list_repairs(stores.build_database(tmp_path / "a.duckdb", script.format(-1)))) == 1
    assert list_repairs(stores.build_database(tmp_path / "b.duckdb", script.format(123_457))) == []


@pytest.mark.parametrize("seed", range(6))
def test_random_data_has_no_repair(seed):
    random, rows = np.random.default_rng(seed), (12, 40, 300)[seed % 3]
    sizes = (2, 2, 3, 5, 9, 30, 200, 5000)
    frame = pd.DataFrame({f"c{i}": random.integers(n, size=rows) for i, n in enumerate(sizes * 2)})
    frame["lopsided"], frame["same"] = (random.random(rows) < 0.02).astype(int), 1
    assert list_repairs(frame.mask(random.random(frame.shape) < 0.1)) == []


def test_column_that_only_isolates_a_typo_is_not_a_key(addresses, random):
    addresses["other"] = random.integers(8, size=ROW_COUNT)
    addresses.loc[addresses.city.first_valid_index(), ["city", "other"]] = "elsewhere", 99
    assert list_repairs(addresses) == []


def test_row_whose_key_has_no_donor_is_not_filled(addresses):
    addresses.loc[addresses.city.isna().idxmax(), "zip"] = "new"
    assert list_repairs(addresses) == [("city", "zip", 19)]


def test_intended_nulls_are_not_filled(addresses):
    result = nullbayes.repair(
        addresses, settings=Settings({"data": TableSettings(expected=("city",))})
    )
    assert not result.repairs
    assert result.to_dict()["intended"] == [{"table": "data", "column": "city", "rows": 20}]
    assert "Intended gaps in city are left alone" in repr(result)


def test_placeholder_is_neither_evidence_nor_copied(addresses):
    addresses.loc[addresses.city.dropna().index[:60:4], "city"] = "#N/A"
    assert list_repairs(addresses) == [("city", "zip", 20), ("city", "NULL", 15)]
    assert list_repairs(addresses, missing="#N/A") == [("city", "zip", 35)]


def test_where_limits_the_evidence_and_the_update(addresses, tmp_path):
    foreign = addresses.assign(city=addresses.city.str.upper())
    source = stores.save_table(
        pd.concat([addresses.assign(land=1), foreign.assign(land=2)]), tmp_path, "duckdb"
    )
    (repair,) = nullbayes.repair(source, column="city", where="land = 1 OR land = 3").repairs
    with duckdb.connect(source) as database:
        assert database.execute(repair.sql).fetchall() == [(20,)]
        assert database.sql("SELECT DISTINCT land FROM t WHERE city IS NULL").fetchall() == [(2,)]


def test_update_skips_a_key_that_became_ambiguous(addresses, tmp_path):
    source = stores.save_table(addresses, tmp_path, "duckdb")
    (repair,) = nullbayes.repair(source, column="city").repairs
    zips = addresses.zip[addresses.city.isna()]
    with duckdb.connect(source) as database:
        database.execute("INSERT INTO t VALUES (?, 'new')", [zips.iloc[0]])
        assert database.execute(repair.sql).fetchall() == [((zips != zips.iloc[0]).sum(),)]


@pytest.mark.parametrize(
    ("formula", "decimals"), [("a + b", 2), ("b - a", 2), ("a * b", 2), ("a / b", 3), ("b / a", 15)]
)
def test_formula_fills_only_if_it_holds_in_every_row(random, tmp_path, formula, decimals):
    frame = pd.DataFrame(random.uniform(1, 90, (ROW_COUNT, 3)).round(2), columns=[*"abc"])
    frame["y"] = frame.eval(formula).round(decimals)
    # Programs round an exact half either way, so such a gap is left.
    halves = np.isclose(frame.eval(formula) * 10**decimals % 1, 0.5) & (decimals < 15)
    frame = frame[~halves].reset_index(drop=True)
    result = nullbayes.repair(set_nulls(frame, "y"), column="y", output=tmp_path / "out.parquet")
    assert [(r.origin, r.rows) for r in result.repairs] == [(formula, 20)]
    assert list(pd.read_parquet(tmp_path / "out.parquet").y) == pytest.approx(list(frame.y), 1e-13)
    frame.loc[set_nulls(frame, "y").y.first_valid_index(), "y"] += 0.01
    assert list_repairs(set_nulls(frame, "y")) == []


def test_formula_that_only_adds_zero_is_rejected(random):
    frame = set_nulls(pd.DataFrame({"a": random.random(ROW_COUNT).round(6)}).eval("y = a"), "y")
    frame["b"] = np.where(frame.y.isna(), random.integers(9, size=ROW_COUNT), 0)
    assert list_repairs(frame) == []


def test_integer_is_not_filled_from_a_fraction_or_division_by_zero(random):
    frame = pd.DataFrame(
        {"qty": random.integers(2, 60, ROW_COUNT), "price": random.integers(2, 900, ROW_COUNT)}
    )
    frame = set_nulls(frame.eval("total = qty * price"), "qty")
    first, second = frame.index[frame.qty.isna()][:2]
    frame.loc[first, "total"] += 1
    frame.loc[second, "price"] = 0
    assert list_repairs(frame) == [("qty", "total / price", 18)]


def save_orders(tmp_path, parents, children):
    frames = {
        "customers": pd.DataFrame({"customer_id": parents}),
        "orders": pd.DataFrame({"n": 1, "customer_id": [*parents, *children]}),
    }
    return stores.save_tables(frames, tmp_path, "duckdb")


def test_keys_ignore_case_unless_it_distinguishes_parents(tmp_path):
    parents, orphans = [f"a{n}" for n in range(30)], ["A1", " a2", "A3 ", "b7"]
    assert list_repairs(save_orders(tmp_path, parents, orphans)) == [
        ("customer_id", "customers.customer_id", 3)
    ]
    assert list_repairs(save_orders(tmp_path, [*parents, "A9"], orphans))[0][2] == 1


def test_stale_copy_of_a_parent_is_rejected(tmp_path, random):
    customers = pd.DataFrame({"customer_id": range(400), "phone": [f"p{n}" for n in range(400)]})
    orders = set_nulls(customers.sample(frac=1, random_state=0, ignore_index=True), "phone")
    orders.insert(0, "order_id", range(400))
    source = stores.save_tables({"orders": orders, "customers": customers}, tmp_path, "sqlite")
    assert list_repairs(source) == [("phone", "customers.phone", 20)]
    assert list_repairs(source, follow_keys=False) == []
    orders.loc[orders.phone.first_valid_index(), "phone"] = "old"
    assert (
        list_repairs(
            stores.save_tables({"orders": orders, "customers": customers}, tmp_path, "sqlite")
        )
        == []
    )


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_not_null_column_keeps_its_placeholders(tmp_path, kind):
    values = ", ".join(f"('{text}', '{text}')" for text in ["#N/A", *"abcdefghi"] * 20)
    script = f"CREATE TABLE t (strict TEXT NOT NULL, lax TEXT); INSERT INTO t VALUES {values}"
    assert list_repairs(stores.build_database(tmp_path / f"s.{kind}", script)) == [
        ("lax", "NULL", 20)
    ]


def test_key_derived_from_the_target_is_rejected(random):
    frame = pd.DataFrame(random.integers(10, size=(ROW_COUNT, 2)) * 2, columns=["first", "second"])
    complete = set_nulls(frame.assign(mean=frame.mean(axis=1)), "second")
    assert list_repairs(complete) == [("second", "first and mean", 20)]
    assert list_repairs(complete.assign(mean=complete[["first", "second"]].mean(axis=1))) == []


def test_placeholder_marked_as_intended_is_retained(random):
    frame = pd.DataFrame({"depth": random.integers(100, size=ROW_COUNT)})
    frame.loc[random.permutation(ROW_COUNT)[:30], "depth"] = -9999
    mistake = Mark("mistake", ("depth",), placeholders=("-9999",))
    settings = Settings({"data": TableSettings(marks=(mistake,))})
    assert list_repairs(frame, settings=settings) == [("depth", "NULL", 30)]
    mark = Mark("intended", ("depth",), placeholders=("-9999",))
    assert list_repairs(frame, settings=Settings({"data": TableSettings(marks=(mark,))})) == []


def test_row_with_a_null_rule_condition_is_not_filled(addresses, random):
    kind = pd.Series(random.choice(["parcel", "download"], ROW_COUNT))
    frame = addresses.assign(kind=kind, city=addresses.city.mask(kind == "download"))
    frame.loc[frame.index[kind == "download"][:3], "kind"] = None
    marks = Mark("intended", ("city",), "kind = 'download'"), Mark("mistake", ("city",))
    settings = Settings({"data": TableSettings(marks=marks)})
    fillable_count = (frame.city.isna() & (kind == "parcel")).sum()
    assert list_repairs(frame, column="city", settings=settings) == [
        ("city", "zip", fillable_count)
    ]
