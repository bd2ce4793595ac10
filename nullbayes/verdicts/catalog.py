"""The features of the verdict model: the direction of each, and the reason that it gives.

A feature has a value from 0 to 1. Its direction bounds the sign of its fitted weight, so that a
reason never argues for the opposite of what it says. The ids appear in JSON output and in the
committed feature table.
"""

from collections.abc import Mapping

from nullbayes.core.findings import Feature

# Features that speak for a mistake, with their reason templates.
MISTAKE_FEATURES = frozendict(
    # How full the column is
    dense_column="{column} is filled in {filled} of {rows}.",
    nearly_complete_column="{column} is filled in {filled} of {rows}.",
    full_outside="{column} is filled in {filled_outside} of the other rows.",
    full_residual="{column} is filled in {filled_residual} of the rows that no cause covers.",
    similar_rates="Several otherwise full columns lack values at about this rate.",
    many_columns_lost="These rows lack a large part of their columns.",
    mixed_types_lost="Columns of several types go missing together.",
    # What it holds
    measurement="{column} holds measurements, which every row would have.",
    measurement_series="{column} is one of a series of readings.",
    category="{column} puts each row in one of a few classes.",
    identifier="{column} holds ids.",
    fixed_length_text="{column} holds values in one fixed format, as codes and dates are.",
    coordinates="{column} holds coordinates, which are usually looked up for every row.",
    essential_values="{column} holds measurements or codes, which every row would have.",
    sentinel="{placeholder} would be taken for a real value.",
    marker="{placeholder} would be taken for a real value.",
    blank_in_required="{column} is never NULL, but nearly always blank.",
    empty_beside_sibling="{column} is empty although {full_sibling} is filled.",
    # Its cause
    partial_segment="Some of these rows do have {column}, so it applies to them.",
    isolated_loss="One small group lacks {column}, which the others have.",
    ordinary_rows="These rows are like the others, except that they lack {column}.",
    source_like_cause="{cause} is like a list of sources, of which only a few lack {column}.",
    combined_cause="Only one combination of conditions lacks {column}.",
    beside_mark="You marked other rows of {column} as intended, but not these.",
    neither_alternative="These rows have neither {column} nor {complement}, unlike the others.",
    only_exception="The other columns of that rule are filled in these rows.",
    dropped_key="Nearly every other object has {column}, and these lack no other key.",
    # Time
    stops="{column} {was} filled until {first}.",
    hole="{column} {was} filled before and after that time.",
    batch="Their {cause} shows that these rows were added together.",
    source_in_period="Other rows of that time do have {column}.",
    outages="{column} goes missing in {outages} of consecutive rows.",
    # Lookups
    determined="{determinant} determines {column} in other rows.",
    fillable="Other rows with the same {determinant} have {column}.",
    failed_lookup="{cause} determines {column} in other rows, but these codes have none.",
    parent_has_value="{parent_copy} has the value.",
    orphan_key="{cause} points to rows that don't exist.",
    # Stand-in values
    lone_constant="The other values of {column} seldom repeat.",
    foreign_constant="It is unlike every other value of {column}.",
    artificial_constant="A program writes such a value when it does not have the real one.",
    remote_zero="Nearly all other values of {column} are at least {minimum}, far above 0.",
    unknown_member="That key points to the row of {parent} that stands for an unknown one.",
    negative_key="The other keys in {column} are never negative.",
    # Values that are somewhere else
    moved_value="The values of {column} moved to {sibling}.",
    sibling_replaces="{column} was renamed to {sibling} at {start}.",
    sibling_starts="{sibling} first appears at {start}.",
    sibling_type="{sibling} holds values that don't fit the type of {column}.",
    not_backfilled="{column} was never backfilled from {upstream}.",
    upstream_has_value="{upstream} has values for the same keys.",
    # The SQL of a view
    origin_cast="A value went into the cast, and nothing came out.",
    origin_case="The CASE has no branch for some of the rows.",
    origin_join_condition="The matching row exists, but the join's condition excludes it.",
    origin_lookup="The key points to rows that don't exist.",
    # Absent rows
    absent_from_series="The table hardly ever skips a row otherwise.",
    absent_in_one_run="So many rows in one run are not lost by chance.",
    # Names
    name_coordinate="{column} is named like a coordinate.",
    name_place="{column} is named like a place.",
    name_measurement="{column} is named like a measurement.",
    name_amount="{column} is named like an amount.",
    name_descriptor="{column} is named like a basic property.",
    name_key="{column} is named like a key.",
    name_cause_source="{cause} is named like the source of a row.",
)

# Features that speak for intent.
INTENDED_FEATURES = frozendict(
    # How full the column and the table are
    sparse_column="{column} is empty in {empty} of {rows}.",
    mostly_empty_column="{column} is empty in {empty} of {rows}, like an optional field.",
    sparse_outside="{column} is empty in {empty_outside} of the other rows too.",
    other_causes="{column} is missing for several other reasons too.",
    structural_nulls="Most missing values of {column} are in rows to which it never applies.",
    remainder="These are only the few that a larger finding leaves.",
    background_noise="Random missing values at this rate are usual in this table.",
    sparse_table="Many columns of this table are often empty.",
    wide_table="A table of {column_count} columns usually has some that few rows need.",
    small_table="A table of {row_count} is probably maintained by hand.",
    optional_reference="{column} points to another table, and such a link is often optional.",
    empty_column="{column} may simply be unused.",
    # What it holds
    tick_box="{column} only ever holds one value, as a tick-box does.",
    dominant_value="{column} nearly always holds the same value, as a flag does.",
    unique_text="{column} holds texts that people enter only when they have one.",
    long_text="{column} holds free text.",
    zero_omitted="{column} is never 0, so a missing value may mean that there is none.",
    self_reference="{column} points to another row, and the top row has none.",
    time_column="{column} holds the time of something that may not have happened.",
    later_event="{column} records an event after {earlier_time}, which may not come.",
    open_end="{placeholder} is a usual way to say that something has not ended.",
    default_of_kind="One large kind of row always has this value, and no other row does.",
    stated_none="The value says that there is none.",
    special_member="This row stands for an unknown or absent member, so it has no real values.",
    word_for_unknown="{placeholder} may be an answer in its own right.",
    doubtful_placeholder="The value stands out, but it may be real.",
    blank_convention="This database stores a blank, and never NULL, in many text columns.",
    stated_not_asked="The file marks these cells as {stated_reason}.",
    # Its cause
    has_cause="{cause} decides whether {column} is filled.",
    large_segment="{segment_share} of all rows are of a kind that lacks {column}.",
    exact_kind="{segment_share} of all rows are of a kind that lacks {column}.",
    majority_segment="{column} is missing in most rows, and filled only in the rest.",
    few_kinds="{cause} has only {distinct_count}, so it may say what kind of row this is.",
    gates_other_columns="{cause} also decides which rows have {gated_columns}.",
    many_values="{column} is missing for many values of {cause}, and not for one source.",
    seldom_applicable="{column} is empty in {empty} of {rows}.",
    only_some_kinds="{column} is only usual for a few values of {cause}.",
    threshold="{column} is only filled on one side of a threshold.",
    zero_or_no="There is nothing to record where {where}.",
    exact_zero="There is nothing to record where {where}.",
    follow_up="{column} is only filled when {cause} is.",
    no_children="These rows have nothing in {related_table} to take {column} from.",
    different_rows="These rows also differ in {different_columns}, as another kind of row would.",
    exclusive_columns="These rows have {exclusive_columns} instead, which the others lack.",
    exception="The rule for {column} may have a few more cases.",
    # Other columns
    either_or="{column} and {complement} stand in for each other.",
    slot="{column} is a further slot, filled only after {previous_slot}.",
    # Time
    starts="{column} began to be recorded around {last}, and has been since.",
    exact_start="{column} began to be recorded around {last}, and has been since.",
    starts_per_entity="{column} is missing until its first value in each series, and filled after.",
    awaits_event="The newest rows are still waiting for {column}.",
    ramp="The newer a row, the more often it lacks {column}.",
    emptier_when_newer="The newer a row, the more often it lacks {column}.",
    emptier_when_older="The older a row, the more often it lacks {column}.",
    few_periods="{column} may not have been collected in every period.",
    long_ago="{column} has been filled for the last {years_ago} years.",
    # The SQL of a view
    origin_literal="The SQL asks for this NULL explicitly.",
    origin_nullif="NULLIF is there to make this NULL.",
    origin_aggregate="There is nothing to aggregate in these rows.",
    origin_window="A window has no rows beyond its edge.",
    origin_children="No row on the other side belongs to these.",
    origin_conditional="The CASE gives a value to some rows only.",
    # Absent rows
    absent_on_holidays="These days are public holidays.",
    absent_every_year="The same time of another year has no rows either.",
    absent_on_single_days="The table leaves out days when it is closed, and this may be one.",
    absent_often="Such gaps are common in this table.",
    absent_since="The series may have ended, as when a store closes.",
    absent_beside_breaks="Other series of this table pause or end too.",
    absent_for_long="So long a pause may have been planned.",
    absent_without_events="A count is often 1 and never 0, so rows without events may be left out.",
    # Names
    name_optional="{column} is named like an optional field.",
    name_event="{column} is named like an event that may not have happened.",
    name_contact="{column} is named like a contact detail, which not everyone gives.",
    name_numbered="{column} is numbered like a further slot.",
    name_cause_kind="{cause} is named like a kind of row.",
    name_shared_subject="{column} and {cause} are named after the same thing.",
    name_address_part="Not every country has regions or postcodes.",
)

_TEMPLATES = MISTAKE_FEATURES | INTENDED_FEATURES


def is_name_feature(feature_id: str) -> bool:
    """Return whether a feature depends on what columns are called."""
    return feature_id.startswith("name_")


def build_feature(
    feature_id: str, value: float = 1.0, arguments: Mapping[str, object] = frozendict()
) -> Feature:
    """Return a feature whose reason is its template, filled with `arguments`."""
    return Feature(feature_id, value, _TEMPLATES[feature_id].format_map(arguments))
