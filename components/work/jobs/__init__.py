"""What runs the model. Each job goes to the server's worker process, and its result is saved when it arrives."""
