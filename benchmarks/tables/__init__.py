"""sktop's defaults against their peers, on a folder of tables."""
