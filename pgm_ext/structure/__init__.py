"""Edit distance, search over forests, and learning how the columns of a table depend."""
