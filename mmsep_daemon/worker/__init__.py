"""The process that holds the models and runs the pipeline."""
