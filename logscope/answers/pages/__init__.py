"""Every query that the dashboard shows. Rows are aggregated and limited here, so that a page stays quick."""
