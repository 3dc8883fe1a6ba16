"""The engines: their options and documentation. The work is done by a solver for each form."""
