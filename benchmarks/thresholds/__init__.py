"""Do thresholds hold on new data? A simulation, and real tables."""
