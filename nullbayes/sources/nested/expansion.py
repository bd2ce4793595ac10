"""Adds the fields of structs and of JSON objects to a relation, as columns named by their path."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from nullbayes.core.errors import SourceError
from nullbayes.core.formatting import format_list
from nullbayes.core.schema import Column, ColumnKind
from nullbayes.sources import limits
from nullbayes.sources.base import Source
from nullbayes.sources.nested.json_sampling import find_json_texts, sample_json_objects
from nullbayes.sources.nested.json_shape import (
    ClosedReason,
    JsonShape,
    Keys,
    are_all_data_keys,
    infer_json_shape,
    is_addressable,
)
from nullbayes.sql.relation import Relation
lazy from nullbayes.sql.fields import TYPE_BY_KIND, FieldPath

CLOSED_NOTE_PREFIX = "Left closed"
_MAX_NAMES_PER_NOTE = 5
_EXPLANATIONS = frozendict(
    {
        ClosedReason.KEYED_BY_DATA: "since the keys are data",
        ClosedReason.TOO_DEEP: f"past the limit of {limits.MAX_FIELD_DEPTH} levels",
        ClosedReason.TOO_MANY: f"past the limit of {limits.MAX_FIELDS_PER_COLUMN} fields",
        ClosedReason.RARE: f"since under {limits.MIN_KEY_SHARE:.1%} of the objects have them",
        ClosedReason.UNADDRESSABLE: "since a JSON path can't spell them",
        ClosedReason.UNREADABLE: "since the database can't parse all the values as JSON",
    }
)


@dataclass
class FieldRequest:
    """The fields that must be columns, even if a sample does not show them.

    Attributes:
        named: Names from a configuration. One counts if its column is known to hold JSON.
        known: The kind of each field that another version of the table has. If it is gone, it is
            missing in every row.
        optional: Names that count only if the sample has such a key, however rare.
    """

    named: set[str] = field(default_factory=set)
    known: dict[str, ColumnKind] = field(default_factory=dict)
    optional: set[str] = field(default_factory=set)


class FieldFinder:
    """Inspects the nested values of one table once, and adds their fields to its relations.

    Args:
        source: The open source.
        has_struct_limits: Whether the limits on JSON also apply to structs.
    """

    def __init__(self, source: Source, has_struct_limits: bool) -> None:
        self._source, self._has_struct_limits = source, has_struct_limits
        self._struct_fields: dict[str, Sequence[Column]] = {}
        self._shapes: dict[str, JsonShape | None] | None = None
        self._is_parsable: dict[str, bool] = {}

    def add_fields(self, relation: Relation, request: FieldRequest) -> Relation:
        """Return `relation` with each field as a column, after the column that contains it.

        Raises:
            SourceError: A query failed, or the table would exceed a limit.
        """
        builder = _RelationBuilder(relation)
        for column in relation.table.columns:
            self._add_struct_fields(builder, column, request)
        with_structs = builder.build()
        if self._shapes is None:
            self._shapes = self._sample_shapes(with_structs)
        for column in with_structs.table.columns:
            if relation.dialect.can_hold_json(column):
                self._add_json_fields(builder, with_structs, column, request)
        expanded = builder.build()
        limits.check_column_count(len(expanded.table.columns), relation.table.name)
        return expanded

    def _add_struct_fields(
        self, builder: _RelationBuilder, struct: Column, request: FieldRequest
    ) -> None:
        dialect, depth = builder.relation.dialect, len(struct.ancestors)
        if dialect.is_map(struct):
            builder.closed.append((struct.name, ClosedReason.KEYED_BY_DATA))
        if not dialect.is_struct(struct):
            return
        if depth >= limits.MAX_NESTING_DEPTH:
            raise SourceError(
                f"{struct.ancestors[0]} nests deeper than the limit of {limits.MAX_NESTING_DEPTH}."
            )
        if self._has_struct_limits and depth >= limits.MAX_FIELD_DEPTH:
            builder.closed.append((struct.name, ClosedReason.TOO_DEEP))
            return
        path = builder.get_path(struct)
        if struct.name not in self._struct_fields:
            table = replace(builder.relation.table, columns=(struct,))
            relation = replace(builder.relation, table=table, field_paths=builder.paths)
            self._struct_fields[struct.name] = self._source.describe_struct(relation, struct)
        members = self._struct_fields[struct.name]
        # The reader of a JSON file makes a struct of any object.
        is_map = are_all_data_keys([member.name for member in members])
        for member in members:
            name = f"{struct.name}.{member.name}"
            is_requested = name in request.named or name in request.known
            is_closed = is_map or not builder.count_free_fields(struct)
            if self._has_struct_limits and is_closed and not is_requested:
                reason = ClosedReason.KEYED_BY_DATA if is_map else ClosedReason.TOO_MANY
                builder.closed.append((struct.name, reason))
                continue
            member_path = replace(path, struct_keys=(*path.struct_keys, member.name))
            collated = member.collated or struct.collated
            column = replace(member, nullable=True, collated=collated)
            self._add_struct_fields(builder, builder.add(struct, column, member_path), request)
        prefixes = tuple(f"{struct.name}.{member.name}.".casefold() for member in members)
        dropped = (name for name in request.known if not f"{name}.".casefold().startswith(prefixes))
        for keys in _iter_keys_below(struct.name, dropped):
            builder.add_path(struct, keys, replace(path, is_absent=True), request.known)

    def _sample_shapes(self, relation: Relation) -> dict[str, JsonShape | None]:
        """Return the shape of each column that may hold JSON objects, or None if it has none."""
        columns = [c for c in relation.table.columns if relation.dialect.can_hold_json(c)]
        texts = [column.name for column in columns if column.kind is ColumnKind.TEXT]
        names = [column.name for column in columns if column.kind is not ColumnKind.TEXT]
        shapes: dict[str, JsonShape | None] = {}
        for name in (*names, *find_json_texts(self._source, relation, texts)):
            objects = sample_json_objects(self._source, relation, name)
            depth = len(relation.get_column(name).ancestors)
            shapes[name] = infer_json_shape(objects, depth) if objects or name in names else None
        return shapes

    def _add_json_fields(
        self, builder: _RelationBuilder, relation: Relation, document: Column, request: FieldRequest
    ) -> None:
        assert self._shapes is not None
        sampled_shape = self._shapes.get(document.name)
        shape = sampled_shape or JsonShape()
        sampled = shape.fields | shape.rare_fields
        keys_by_name = {".".join((document.name, *keys)): keys for keys in sampled}
        names = {*request.known, *(request.named if sampled_shape else ())}
        requested = [keys_by_name[n] for n in names | request.optional if n in keys_by_name]
        # A configuration's names ignore case, but a key that changed its case is another key.
        folded = set(map(str.casefold, keys_by_name))
        unseen = (n for n in names if n in request.known or n.casefold() not in folded)
        requested += _iter_keys_below(document.name, (n for n in unseen if n not in keys_by_name))
        if not (shape.fields or requested):
            builder.add_closed_keys(document, shape.closed)
            return
        if not self._can_parse(relation, document):
            builder.closed.append((document.name, ClosedReason.UNREADABLE))
            return
        closed = shape.closed.copy()
        for keys in shape.rare_fields.keys() & requested:
            closed[keys[:-1], ClosedReason.RARE] -= 1
        # The sort is stable, so an object precedes its keys.
        by_frequency = sorted(shape.fields, key=lambda keys: -shape.fields[keys].row_count)
        capacity = builder.count_free_fields(document)
        if set(by_frequency[capacity:]).difference(requested):
            closed[(), ClosedReason.TOO_MANY] += 1
        builder.add_closed_keys(document, +closed)
        kinds = {name: kind for name, keys in keys_by_name.items() if (kind := sampled[keys].kind)}
        kinds |= request.known
        path = replace(builder.get_path(document), document=document)
        for keys in sorted({*by_frequency[:capacity], *requested}):
            builder.add_path(document, keys, path, kinds)

    def _can_parse(self, relation: Relation, document: Column) -> bool:
        """Return whether reading a field of `document` can't make a query fail."""
        if document.name not in self._is_parsable:
            check = relation.dialect.build_json_check(
                relation.build_raw_value(document.name), document
            )
            self._is_parsable[document.name] = check is None or self._source.can_run(
                relation.build_select(exp.Count(this=check))
            )
        return self._is_parsable[document.name]


class _RelationBuilder:
    """Collects the fields of a relation, and the objects that stay closed.

    Attributes:
        paths: The path of each field.
        closed: The name of each object with keys that are not columns, and the reason.
    """

    def __init__(self, relation: Relation) -> None:
        self.relation = relation
        self.paths: dict[str, FieldPath] = {}
        self.closed: list[tuple[str, ClosedReason]] = []
        self._children: dict[str, dict[str, Column]] = {}  # by their parent's name and their key
        self._field_counts: Counter[str] = Counter()  # by stored column
        self._stored_names = set(map(str.casefold, relation.table.column_names))

    def get_path(self, column: Column) -> FieldPath:
        """Return the path of a field or of a stored column."""
        return self.paths.get(column.name) or FieldPath(column.name)

    def count_free_fields(self, column: Column) -> int:
        """Return how many more fields the stored column that contains `column` may have."""
        field_count = self._field_counts[self.get_path(column).column]
        return max(limits.MAX_FIELDS_PER_COLUMN - field_count, 0)

    def add(self, parent: Column, member: Column, path: FieldPath) -> Column:
        """Add `member`, whose name is its key in `parent`. Return it with its full name."""
        name = f"{parent.name}.{member.name}"
        while name in self.paths or name.casefold() in self._stored_names:
            name += "_1"
        column = replace(member, name=name, ancestors=(*parent.ancestors, parent.name))
        self._children.setdefault(parent.name, {})[member.name] = column
        self.paths[name] = path
        self._field_counts[path.column] += 1
        return column

    def add_path(
        self, parent: Column, keys: Keys, path: FieldPath, kinds: Mapping[str, ColumnKind]
    ) -> None:
        """Add the JSON field at `keys` below `parent`, and the objects that lead to it."""
        for length, key in enumerate(keys, 1):
            if not (column := self._children.get(parent.name, {}).get(key)):
                default_kind = ColumnKind.TEXT if length == len(keys) else ColumnKind.OTHER
                kind = kinds.get(f"{parent.name}.{key}", default_kind)
                kind = ColumnKind.FLOAT if kind.is_number else kind
                kind = ColumnKind.TIMESTAMP if kind.is_time else kind
                member = Column(key, TYPE_BY_KIND[kind], kind)
                column = self.add(parent, member, replace(path, json_keys=keys[:length]))
            parent = column

    def add_closed_keys(
        self, document: Column, closed: Iterable[tuple[Keys, ClosedReason]]
    ) -> None:
        """Record the objects inside `document` that have closed keys."""
        self.closed += [(".".join((document.name, *keys)), reason) for keys, reason in closed]

    def build(self) -> Relation:
        """Return the relation with the fields so far, and a note for each reason to stay closed."""
        if not (self.paths or self.closed):
            return self.relation
        table = self.relation.table
        columns = tuple(self._iter_with_fields(table.columns))
        table = replace(table, columns=columns, notes=(*table.notes, *self._iter_notes()))
        return replace(self.relation, table=table, field_paths=dict(self.paths))

    def _iter_with_fields(self, columns: Collection[Column]) -> Iterator[Column]:
        for column in columns:
            yield column
            yield from self._iter_with_fields(self._children.get(column.name, {}).values())

    def _iter_notes(self) -> Iterator[str]:
        for reason, explanation in _EXPLANATIONS.items():
            objects = [
                f"some keys of {name}" if name in self._children else name
                for name, closed_reason in dict.fromkeys(self.closed)
                if closed_reason is reason
            ]
            if objects:
                names = format_list(objects, _MAX_NAMES_PER_NOTE)
                yield f"{CLOSED_NOTE_PREFIX}, {explanation}: {names}."


def _iter_keys_below(parent: str, names: Iterable[str]) -> Iterator[Keys]:
    """Yield the keys of each of `names` that is a path below `parent`."""
    for name in sorted(names):
        keys = tuple(name[len(parent) + 1 :].split("."))
        if name.casefold().startswith(f"{parent}.".casefold()) and all(map(is_addressable, keys)):
            yield keys
