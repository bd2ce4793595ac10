"""The code that the readers in `files`, `csv` and `table_formats` share."""
