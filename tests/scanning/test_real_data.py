"""Published and independently counted answers for real public data."""

from collections import Counter

import pytest

from tests.oracles import assert_cells_attributed, list_conditions


def get_missing_counts(table):
    return {column["name"]: column["missing"] for column in table["columns"] if column["missing"]}


def get_pairs(table):
    return {frozenset((pair["a"], pair["b"])): pair for pair in table["pairs"]}


def test_product_matches_reference_answers(cli, tables, data):
    path = data / "adventureworks" / "Product.csv"
    table = tables("scan", path)["Product"]
    assert (table["rows"], table["distinct_patterns"], table["complete_rows"]) == (504, 25, 0)
    assert get_missing_counts(table) == {
        "Color": 248, "Size": 293, "SizeUnitMeasureCode": 328, "WeightUnitMeasureCode": 299, "Weight": 299,
        "ProductLine": 226, "Class": 257, "Style": 293, "ProductSubcategoryID": 209, "ProductModelID": 209,
        "SellEndDate": 406, "DiscontinuedDate": 504,
    }  # fmt: skip
    for other, phi in (("Color", 0.734188), ("Class", 0.788057)):
        assert get_pairs(table)[frozenset((other, "Weight"))]["phi"] == pytest.approx(phi, abs=1e-6)
    assert [b["columns"] for b in table["blocks"] if b["exact"]] == [
        ["WeightUnitMeasureCode", "Weight"],
        ["ProductSubcategoryID", "ProductModelID"],
    ]
    evidence = (
        "--given",
        "Color=null",
        "--given",
        "Class=null",
        "--alpha",
        "0",
        "--format",
        "json",
    )
    explained = cli("explain", path, "--column", "Weight", *evidence).json
    assert explained["posterior"] == pytest.approx(0.998287, abs=1e-6)
    assert explained["observed"] == {"rows": 200, "missing": 197}

    (rule,) = [r for r in table["rules"] if list_conditions(r) == [("FinishedGoodsFlag", "=", 0)]]
    assert {"ProductSubcategoryID", "ProductModelID", "Style"} <= set(rule["columns"])
    assert_cells_attributed(path, table)


def test_customer_matches_reference_answers(tables, data):
    table = tables("cooccur", data / "adventureworks" / "Customer.csv")["Customer"]
    assert get_missing_counts(table) == {"PersonID": 701, "StoreID": 18_484}
    assert table["never_both"] == [{"a": "PersonID", "b": "StoreID"}]


def test_chinook_matches_reference_answers(cli, tables, data):
    path = data / "sqlite" / "Chinook.sqlite"
    tables_by_name = tables("scan", path)
    assert len(tables_by_name) == 11
    assert {
        name: get_missing_counts(table)
        for name, table in tables_by_name.items()
        if get_missing_counts(table)
    } == {
        "Customer": {"Company": 49, "State": 29, "PostalCode": 4, "Phone": 1, "Fax": 47},
        "Employee": {"ReportsTo": 1},
        "Invoice": {"BillingState": 202, "BillingPostalCode": 28},
        "Track": {"Composer": 977},
    }
    (rule,) = tables_by_name["Invoice"]["rules"]
    assert (rule["columns"], list_conditions(rule)[0][0], rule["rows"]) == (
        ["BillingState"],
        "BillingCountry",
        202,
    )
    (copy,) = tables_by_name["Invoice"]["fixes"]
    assert copy["copied_from"] == {"table": "Customer", "column": "PostalCode", "rows": 4}
    printed = cli("fixes", path).prose
    assert "MediaTypeId = 3 (Protected MPEG-4 video file)" in printed
    for table in tables_by_name.values():
        assert_cells_attributed(path, table)


def test_jaffle_shop_matches_reference_answers(tables, data):
    path = data / "duckdb" / "jaffle_shop.duckdb"
    tables_by_name = tables("scan", path)
    assert sorted(table["view"] for table in tables_by_name.values()) == [False] * 6 + [True] * 4
    customers = tables_by_name["customers"]
    assert [(len(block["columns"]), block["rows"]) for block in customers["blocks"]] == [(5, 38)]
    assert [(list_conditions(r), r["rows"], r["cells"]) for r in customers["rules"]] == [
        ([("customer_id", "has no match in", "orders")], 38, 190)
    ]
    assert_cells_attributed(path, customers)
    alone = tables("scan", path, "--no-keys")["customers"]
    assert [(f["kind"], f["cells"]) for f in alone["fixes"] + alone["rules"]] == [("block", 190)]


def test_old_storage_version_is_refused(cli, data):
    result = cli("scan", data / "duckdb" / "old" / "jaffle_shop.duckdb")
    assert (result.code, "storage version 51" in result.err, "EXPORT" in result.err) == (
        3,
        True,
        True,
    )


def test_flights_matches_reference_answers(tables, data):
    path = data / "flights" / "flights.parquet"
    table = tables("scan", path)["flights"]
    assert (table["rows"], table["distinct_patterns"], table["complete_rows"]) == (
        336_776,
        5,
        327_346,
    )
    assert get_missing_counts(table) == {
        "dep_time": 8255, "dep_delay": 8255, "arr_time": 8713, "arr_delay": 9430, "air_time": 9430, "tailnum": 2512,
    }  # fmt: skip
    assert {(i["if_missing"], i["then_missing"]) for i in table["implications"]} == {
        ("tailnum", "dep_time"), ("dep_time", "arr_time"), ("arr_time", "arr_delay"),
    }  # fmt: skip
    (block,) = [fix for fix in table["fixes"] if fix["kind"] == "block"]
    assert set(block["columns"]) == set(get_missing_counts(table))
    assert block["cells"] > 0.9 * 46_595
    assert_cells_attributed(path, table)


def test_airquality_and_nhanes_matches_reference_answers(tables, data):
    air = tables("scan", data / "classic" / "airquality.csv")["airquality"]
    assert get_missing_counts(air) == {"Ozone": 37, "Solar.R": 7}
    assert [pattern["rows"] for pattern in air["patterns"]] == [111, 35, 5, 2]
    assert [(list_conditions(f), f["rows"]) for f in air["fixes"] if f["conditions"]] == [
        ([("Month", "=", 6)], 21)
    ]
    nhanes = tables("cooccur", data / "classic" / "nhanes.csv")["nhanes"]
    assert [pattern["rows"] for pattern in nhanes["patterns"]] == [13, 7, 3, 1, 1]
    both = {"-".join(sorted(names)): pair["both"] for names, pair in get_pairs(nhanes).items()}
    assert both == {"bmi-hyp": 8, "bmi-chl": 7, "chl-hyp": 7}


def test_helpfull_matches_reference_answers(tables, data):
    table = tables("fixes", data / "classic" / "HELPfull.csv")["HELPfull"]
    assert (table["rows"], len(table["columns"]), table["distinct_patterns"]) == (1472, 788, 1468)
    owned = sum(f["cells"] for f in table["fixes"] + table["rules"] if f["kind"] != "placeholder")
    assert owned == sum(get_missing_counts(table).values()) == 375_050


def test_pedestrian_matches_reference_answers(tables, data):
    (fix,) = tables("fixes", data / "classic" / "pedestrian.csv")["pedestrian"]["fixes"]
    assert (fix["verdict"], fix["rows"], fix["outages"]["longest_rows"]) == ("mistake", 2548, 744)
    assert "from 2016-10-29 to 2016-11-28" in fix["message"]


def test_blanks_in_adventureworks_lt(tables, data):
    product = tables("scan", data / "sqlite" / "AdventureWorksLT.db")["Product"]
    blanks = Counter()
    for finding in product["fixes"] + product["rules"]:
        blanks.update(finding["cells_by_column"])
    assert blanks.items() >= {"Color": 50, "Size": 84, "Weight": 97}.items()


def test_repeating_forms_matches_reference_answers(tables, data):
    (table,) = tables("fixes", data / "exports" / "repeating-forms.csv").values()
    assert [f["cells_by_column"] for f in table["fixes"]] == [{"age": 3}]
    assert sum(rule["cells"] for rule in table["rules"]) == 4890


def test_decimal_sentinels_matches_reference_answers(tables, data):
    (table,) = tables("fixes", data / "exports" / "decimal-sentinels.csv").values()
    assert {f["columns"][0]: f["placeholders"] for f in table["fixes"]} == {
        "DEWP": {"9999.9": 20}, "SLP": {"9999.9": 33}, "VISIB": {"999.9": 33},
        "GUST": {"999.9": 236}, "SNDP": {"999.9": 345}, "PRCP": {"99.99": 26},
    }  # fmt: skip


def test_zeros_in_pima(tables, data):
    fixes = tables("fixes", data / "classic" / "PimaIndiansDiabetes.csv")["PimaIndiansDiabetes"][
        "fixes"
    ]
    zeros = sum((Counter(fix["cells_by_column"]) for fix in fixes), Counter())
    assert zeros.items() >= {"pressure": 35, "triceps": 227, "insulin": 374, "mass": 11}.items()
    assert zeros.keys() <= {"pressure", "triceps", "insulin", "mass", "glucose"}


@pytest.mark.parametrize(
    ("name", "rows", "nulls"),
    [
        ("int32_with_null_pages", 1000, 275),
        ("nulls.snappy", 8, 0),
        ("nullable.impala", 7, 11),
        ("alltypes_plain", 8, 0),
        ("nan_in_stats", 2, 0),
    ],
)
def test_parquet_footers_do_not_mislead(tables, data, name, rows, nulls):
    (table,) = tables("scan", data / "parquet" / f"{name}.parquet", "--no-flatten").values()
    assert (table["rows"], sum(get_missing_counts(table).values())) == (rows, nulls)
