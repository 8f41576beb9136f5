"""Labels, columns, splits and row sources. Internal, and free of torch."""
