"""Opening a model by its name, and other people's files."""
