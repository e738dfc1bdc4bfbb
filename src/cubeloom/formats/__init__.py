"""The labelled data that the parts exchange, and their files."""
