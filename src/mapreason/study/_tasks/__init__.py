"""The kinds of task that the study page can show."""
