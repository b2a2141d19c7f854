"""Drawing a scene from above and from the street."""
