"""What a user is judged by, and the rules that meet it. Internal, and free of torch."""
