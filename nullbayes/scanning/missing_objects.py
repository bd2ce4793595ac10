"""Reports the fields of a missing struct or JSON object in the finding of that object."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nullbayes.core.findings import Finding
from nullbayes.core.schema import Table
from nullbayes.scanning.allocation import CellAllocation

type EnclosedFields = Mapping[str, Sequence[str]]  # the fields that are missing with each object


def split_off_enclosed_fields(
    findings: Sequence[Finding], allocations: Mapping[str, CellAllocation]
) -> tuple[list[Finding], EnclosedFields]:
    """Remove the findings that only say that fields are missing where their object is.

    Returns:
        The other findings, and the columns of the removed ones.
    """
    objects = {finding.id: allocations[finding.id].request.missing_object for finding in findings}
    enclosed = {name: finding.columns for finding in findings if (name := objects[finding.id])}
    return [finding for finding in findings if not objects[finding.id]], enclosed


def list_enclosed_fields(table: Table, cells_by_column: Mapping[str, int]) -> tuple[str, ...]:
    """Return the fields that have as many cells in a finding as an object that contains them."""
    return tuple(
        name
        for name, cell_count in cells_by_column.items()
        if cell_count in map(cells_by_column.get, table.get_column(name).ancestors)
    )


def add_enclosed_fields(finding: Finding, enclosed: EnclosedFields) -> Finding:
    """Return `finding` with the cells of the fields inside its missing objects."""
    cells = {
        field: cell_count
        for name, cell_count in finding.cells_by_column.items()
        for field in enclosed.get(name, ())
    }
    if finding.placeholders or not cells:
        return finding
    own_cells = finding.cells_by_column
    return replace(
        finding,
        cells_by_column={**own_cells, **{n: own_cells.get(n, 0) + cells[n] for n in cells}},
        details=replace(
            finding.details, enclosed_fields=tuple(name for name in cells if name not in own_cells)
        ),
    )
