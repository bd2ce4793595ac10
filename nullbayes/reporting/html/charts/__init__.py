"""One module per chart: its Altair template, and the function that builds its data."""
