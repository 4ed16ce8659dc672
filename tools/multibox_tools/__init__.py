"""The command line, benchmarks and reports."""
