"""The public functions and their result classes, which the package root exports lazily."""
