"""Any task as one of another evaluator, with its own prompt and scoring."""
