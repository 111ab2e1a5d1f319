-- The submissions whose services other submissions' logs report as failing.
CREATE VIEW failing_services AS
SELECT subject AS submission_id, count(*) AS reports, count(DISTINCT run_id) AS reporting_runs,
    min(started_at) AS first_seen, max(started_at) AS last_seen
FROM findings JOIN unique_runs USING (run_id)
WHERE rule = 'foreign_request'
GROUP BY subject;
