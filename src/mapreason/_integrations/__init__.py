"""Built benchmarks as tasks of other evaluators, with our prompt and our parser."""
