"""The built-in model for tables: its features, its network and its defaults."""
