"""Getting each question's maps."""
