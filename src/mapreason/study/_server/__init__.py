"""The web server of the study page, and its database."""
