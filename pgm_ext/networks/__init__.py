"""The array forms that engines run on, and their lazy pgmpy face."""
