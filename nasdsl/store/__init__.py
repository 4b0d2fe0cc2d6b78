"""The run folder on disk: its database, its files, its lock and its earlier formats."""
