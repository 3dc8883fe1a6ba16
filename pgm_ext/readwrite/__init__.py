"""UAI files and bracket notation."""
