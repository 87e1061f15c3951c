"""`assay bench network`: real nodes under faults, on slow links, and for a long time."""
