"""New questions, proposed by a model and checked by people."""
