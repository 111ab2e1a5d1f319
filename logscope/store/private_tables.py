"""The tables in which logscope keeps its own state. They are not exported."""

RESUME_POINTS = "logscope_resume_points"
# By name, a table's meaning and its columns: a name, a type and a meaning.
PRIVATE_TABLES = {
    RESUME_POINTS: (
        "Where the parsing of each large source stopped.",
        "source_id VARCHAR The source.",
        "sha256 VARCHAR Its hash when the point was made.",
        "state VARCHAR The parser's state and its position in the log, as JSON.",
        "provisional VARCHAR The stored rows that came of ending the source here, which the next append replaces.",
    ),
    "logscope_told": (
        "The findings that need no alert any more.",
        "source_id VARCHAR The source.",
        "line_no BIGINT The finding's line.",
        "owner VARCHAR The submission's id, else the run's.",
        "fingerprint VARCHAR The finding's.",
        "kind VARCHAR The finding's.",
        "severity VARCHAR As it was told.",
        "occurrences BIGINT How many have been told.",
    ),
    "logscope_watched": ("What `ingest --watch` has been given.", "path VARCHAR A file, folder or pattern."),
    "logscope_peaks": (
        "The counts that a growing log took back, so that the metrics' counters never fall.",
        "source_id VARCHAR The source.",
        "family VARCHAR The runs' kind.",
        "counter VARCHAR An outcome of requests, or a type of tokens.",
        "count BIGINT What it was before it fell.",
    ),
    "logscope_forgotten": (
        "The files that were forgotten for their age, and are not to be ingested again.",
        "sha256 VARCHAR The hash of the file's content.",
        "modified_at TIMESTAMP The file's date, if the log has none of its own: a newer file of this content is new.",
    ),
}
