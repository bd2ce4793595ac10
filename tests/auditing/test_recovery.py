"""A recovery moves rows into other missing-value patterns, which must not count as a new incident."""

import pytest

from tests.auditing.shop import generate_orders, mask_cells


def generate_incident_day(day, incident):
    frame = generate_orders(day, city=1)
    if incident == "disjoint":
        for index, column in enumerate(["email", "phone", "total"]):
            frame = mask_cells(frame, [column], frame.id % 3 == index)
        return frame
    return mask_cells(frame, ["email"], frame.id % 100 < incident)


@pytest.mark.parametrize("is_dated", [True, False])
@pytest.mark.parametrize(
    ("incident", "recovered_rate"), [(30, 0.02), (100, 0.02), (100, 0.6), ("disjoint", 0.02)]
)
def test_recovery_after_accepting_an_empty_column_reports_no_pattern(
    shop, is_dated, incident, recovered_rate
):
    if is_dated:
        shop.start().audit(0)
    else:
        shop.configure()
        for day in range(5):
            shop.replace(generate_orders(day).drop(columns="at")).audit(0)

    def audit_day(frame):
        shop.append_rows(frame) if is_dated else shop.replace(frame.drop(columns="at"))
        return shop.run("audit", "--format", "json").json["findings"]

    findings = audit_day(generate_incident_day(30, incident))
    [accepted] = [finding for finding in findings if "city" in finding["columns"]]
    assert shop.run("accept", accepted["id"]).code == 0
    for day in (31, 32):
        findings = audit_day(generate_orders(day, city=1, email=recovered_rate))
        assert [finding["message"] for finding in findings if finding["state"] == "new"] == []
