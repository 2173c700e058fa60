"""What some columns of a row do to a model's outputs, at each row or across a whole domain."""
