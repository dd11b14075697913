"""The socket loop, the job queue and the worker's supervision. No torch and no av."""
