"""A table with two faults, and helpers that run the commands printed in reports."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd


def build_sales(row_count=1200):
    """Return sales without postcodes from the app, and without phones in Wales (high prices)."""
    random = np.random.default_rng(3)
    channel = random.choice(["web", "shop", "app"], row_count, p=[0.6, 0.3, 0.1])
    region = random.choice(["north", "south", "wales"], row_count, p=[0.5, 0.45, 0.05])
    price = np.where(region == "wales", 900.25, 10.5)
    return pd.DataFrame(
        {
            "id": range(row_count),
            "channel": channel,
            "region": region,
            "qty": random.integers(1, 6, row_count),
            "price": np.where(
                np.arange(row_count) % 50 == 7, np.nan, price + random.integers(0, 9, row_count)
            ),
            "postcode": [None if c == "app" else f"P{n}" for n, c in enumerate(channel)],
            "phone": [None if r == "wales" else f"T{n}" for n, r in enumerate(region)],
        }
    )


def get_largest_finding(result, column):
    return max((f for f in result.findings if column in f.columns), key=lambda f: f.rows)


def extract_commands(text):
    return [line.strip() for line in text.splitlines() if line.strip().startswith("nullbayes ")]


def parse_shell_arguments(command):
    """Return the arguments that bash passes to nullbayes for `command`."""
    print_arguments = "import json, sys; print(json.dumps(sys.argv[1:]))"
    script = f'nullbayes() {{ "$0" -ISc "{print_arguments}" "$@"; }}\n{command}'
    return json.loads(subprocess.check_output(["bash", "-c", script, sys.executable]))
