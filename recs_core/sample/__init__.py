"""The generated shop, which a job runs on when it is given no config."""
