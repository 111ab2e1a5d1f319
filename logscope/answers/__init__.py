"""Questions to the stored tables: explanations, comparisons, reports, and what the pages show."""
