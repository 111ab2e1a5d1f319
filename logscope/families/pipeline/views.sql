-- The submissions whose services other submissions' logs report as failing.
--   submission_id: The submission whose service failed.
--   reports: Findings that report it.
--   reporting_runs: Runs whose logs hold them.
--   first_seen: The start of the first of those runs.
--   last_seen: The start of the last.
CREATE VIEW failing_services AS
SELECT subject AS submission_id, count(*) AS reports, count(DISTINCT run_id) AS reporting_runs,
    min(started_at) AS first_seen, max(started_at) AS last_seen
FROM findings JOIN unique_runs USING (run_id)
WHERE rule = 'foreign_request'
GROUP BY subject;
