"""The commands, as Python functions. Importing a module here loads neither JAX nor NumPy.

Each has a dataclass of options, whose fields are both its keywords and its flags, and a short
function from its arguments and those options to an outcome.
"""
