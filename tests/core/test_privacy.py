"""Which values the privacy policy withholds, and how they are replaced."""

from datetime import date

import pytest

from nullbayes.core.alerts import Alert
from nullbayes.core.conditions import Condition
from nullbayes.core.privacy import is_sensitive
from nullbayes.core.redaction import Redactor

SENSITIVE_COLUMNS = """
    password password_hash userPassword PASSWD api_key apiKeyValue access_token_old ssn
    ssn_encrypted card_number email_2 workemail phone_home patient_name PatientFullName patient
    customer_name name_of_employee created_by first_name lastname nachname Kundenname prénom
    nom_client nombre_del_paciente contraseña senha фамилия 客户姓名 users.name diagnosis
    custname date_of_birth birth_date supplier_contact_name
"""


@pytest.mark.parametrize("column", ["order_id", "total", "pin", "ssn", "account_number"])
def test_integer_is_judged_like_its_digits(column):
    for number in (7, 999, 1000, 9999, 123456789, 10**14 - 1, 378282246310005, 4111111111111111):
        assert is_sensitive(number, column) == is_sensitive(str(number), column)


@pytest.mark.parametrize("column", SENSITIVE_COLUMNS.split())
def test_column_name_makes_any_text_sensitive(column):
    assert is_sensitive("kestrel", column)


@pytest.mark.parametrize(
    "value",
    [
        "write to a.b@example.org",
        "sk_" + "live_4eC39HqLyjWD",
        "q7Zp0Lx9Vb2Nw8Rt5Yc1Km4H",
        "5f4dcc3b5aa765d61d8327deb882cf99",
        "$2b$12$abcdefghijklmnopqrstuv",
        "eyJhbGciOiJIUzI1NiJ9.e30.abc",
        "078-05-1120",
        "4111 1111 1111 1111",
        4111111111111111,
        "DE89370400440532013000",
        "+44 20 7946 0005",
        "(212) 555-0187",
        "203.0.113.7",
        "postgresql://app:hunter2@db/shop",
        "Maria Okonkwo",
        "Braund, Mr. Owen",
    ],
)
def test_shape_makes_a_value_sensitive_in_any_column(value):
    assert is_sensitive(value, "col7")


@pytest.mark.parametrize(
    ("value", "column", "table"),
    [
        ("United Kingdom", "country", "customers"),
        ("United Kingdom", "customer_country", "orders"),
        ("John Deere", "supplier_name", "orders"),
        ("Espresso Machine", "name", "products"),
        ("Tokyo Traders", "Suppliers.CompanyName", "orders"),
        ("Pro Annual", "plan_name", "users"),
        ("Awaiting Payment", "status", "patients"),
        ("Standard Class", "shipping_mode", "orders"),
        ("Very High", "customer_satisfaction", "orders"),
        ("Acme Tools", "customer_company_name", "orders"),
        ("bearer", "token_type", "sessions"),
        ("ios", "client", "events"),
        ("Yes", "PhoneService", "customers"),
        ("N/A", "email", "customers"),
        ("10.2.0.4", "app_version", "events"),
        ("5f4dcc3b5aa765d61d8327deb882cf99", "order_key", "orders"),
        ("123e4567-e89b-12d3-a456-426614174000", "tenant", "orders"),
        ("InternationalBusinessMachines", "account", "orders"),
        (10017, "customer_id", "orders"),
        (3, "phone_calls", "customers"),
        (date(2024, 1, 1), "email_sent_at", "orders"),
    ],
)
def test_ordinary_category_is_readable(value, column, table):
    assert not is_sensitive(value, column, table)


def test_bare_name_column_is_judged_by_its_table():
    assert is_sensitive("kestrel", "name", "dim_customers")
    assert is_sensitive("Xiu Okonkwo", "name", "export")


@pytest.mark.parametrize("literal", ["'O''Neil'", "'O\\'Neil'"])
def test_redaction_covers_conditions_prose_and_sql_and_can_be_reversed(literal):
    alert = Alert(
        "rate",
        "visits",
        ("dose",),
        "dose is missing where patient = 'O'Neil' and ward = 'east'.",
        conditions=(Condition("patient", "=", "O'Neil"), Condition("ward", "=", "east")),
        where=f""""patient" = {literal} AND "ward" = 'east'""",
    )
    redactor = Redactor()
    redacted = redactor.redact(alert)
    assert redacted.message == "dose is missing where patient = '(hidden 1)' and ward = 'east'."
    assert redacted.where == """"patient" = :hidden_1 AND "ward" = 'east'"""
    assert [condition.value for condition in redacted.conditions] == ["(hidden 1)", "east"]
    assert redactor.restore(redacted) == alert
