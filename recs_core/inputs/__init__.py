"""From the files and tables that users bring to a checked, packed dataset."""
