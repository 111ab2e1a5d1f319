"""From what a run showed to its outcome and findings, and from a cause to its remedy."""
