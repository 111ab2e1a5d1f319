"""Find the sources that are only the start of another: a copy taken before the log had grown."""

# Logs with no stamps can share a long start by the thousand, and then they are different runs, not versions of one.
_MOST_SHARING_A_START = 16
# Pairs of a shorter and a longer source that begin with the same hashes, where either is in the table `given`.
CANDIDATES = f"""
    WITH starts AS (SELECT source_id, size_bytes, unnest(prefix_hashes) AS hash FROM sources),
    shared AS (
        FROM starts WHERE hash IN (SELECT hash FROM starts WHERE source_id IN (SELECT source_id FROM given))
        QUALIFY count(*) OVER (PARTITION BY hash) BETWEEN 2 AND {_MOST_SHARING_A_START}
    )
    SELECT s.source_id, longer.source_id, s.line_count, s.ends_in_newline
    FROM sources s JOIN shared longer ON longer.hash = s.prefix_hashes[-1] AND longer.size_bytes > s.size_bytes
    WHERE s.contained_in IS NULL
        AND (s.source_id IN (SELECT source_id FROM given) OR longer.source_id IN (SELECT source_id FROM given))"""
# Takes the columns of CANDIDATES, and confirms each pair line by line.
LINK = """
    WITH pairs AS (SELECT unnest($1) AS shorter, unnest($2) AS longer, unnest($3) AS count, unnest($4) AS is_whole),
    wanted AS (SELECT shorter AS source_id, count FROM pairs UNION SELECT longer, count FROM pairs),
    starts AS (
        SELECT source_id, count, bit_xor(hash(line_no, text)) FILTER (line_no < count) AS above,
            any_value(text) FILTER (line_no = count) AS last
        FROM lines JOIN wanted USING (source_id) WHERE line_no <= count GROUP BY ALL
    ), found AS (
        SELECT shorter, max(longer) AS longer FROM pairs
        JOIN starts a ON a.source_id = shorter AND a.count = pairs.count
        JOIN starts b ON b.source_id = longer AND b.count = pairs.count
        WHERE a.above IS NOT DISTINCT FROM b.above
            AND if(is_whole, a.last = b.last, starts_with(b.last, rtrim(a.last, chr(65533))))
        GROUP BY shorter
    )
    UPDATE sources SET contained_in = longer FROM found WHERE source_id = shorter"""
