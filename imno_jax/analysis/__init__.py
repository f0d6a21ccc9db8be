"""Errors, long-run statistics, figures and the report."""
