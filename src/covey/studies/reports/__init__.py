"""Reports: statistics, tables and figures over many runs."""
