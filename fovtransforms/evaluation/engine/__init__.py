"""How a model is prepared, attacked and scored."""
