"""What is known about shapes and integers before any data is seen."""
