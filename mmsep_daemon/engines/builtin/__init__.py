"""The model that ships in the package."""
