"""FIRE's array code, which never imports Spark. docs/fire.md names the function of each formula."""
