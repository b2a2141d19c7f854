"""Map sheets and their questions, drawn from OpenStreetMap."""
