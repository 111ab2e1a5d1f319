"""Every query that the dashboard shows. None leaves a row out: `cuts` does that, and says so."""
