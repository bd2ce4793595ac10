"""The Thrift parser, checked against pyarrow's reading of the same Parquet footer."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nullbayes.sources.storage.thrift import mask_null_counts, parse_struct, parse_varint

NUM_ROWS_FIELD_ID = 3


def split_parquet_file():
    """Return the data, the footer and the trailer of a file with three rows and one NULL."""
    pq.write_table(pa.table({"a": [1, None, 3]}), buffer := io.BytesIO())
    content = buffer.getvalue()
    footer_start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    return content[:footer_start], content[footer_start:-8], content[-8:]


@pytest.mark.parametrize(("encoded", "expected"), [(b"\0", 0), (b"\x7f", 127), (b"\xac\x02", 300)])
def test_parse_varint_decodes_leb128(encoded, expected):
    assert parse_varint(iter(encoded)) == expected


def test_parse_struct_reads_row_count_from_footer():
    assert parse_struct(iter(split_parquet_file()[1]))[NUM_ROWS_FIELD_ID] == 3


def test_mask_null_counts_hides_counts_and_preserves_data():
    data, footer, trailer = split_parquet_file()
    file = pq.ParquetFile(io.BytesIO(data + mask_null_counts(footer) + trailer))
    statistics = file.metadata.row_group(0).column(0).statistics
    assert not statistics.has_null_count and statistics.max == 3
    assert file.read()["a"].to_pylist() == [1, None, 3]


def test_mask_null_counts_returns_unparsable_footer_unchanged():
    assert mask_null_counts(b"\xff\xff") == b"\xff\xff"
