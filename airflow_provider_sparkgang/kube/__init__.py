"""The one door to the API server. Objects go in and come out as plain JSON."""
