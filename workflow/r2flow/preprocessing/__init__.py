"""The construction of a design from a table, a formula and the user's options."""
