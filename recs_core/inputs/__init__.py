"""From the files and tables that users bring to checked rows."""
