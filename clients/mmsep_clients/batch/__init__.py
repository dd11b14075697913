"""Runs a sheet's cues: checks and orders them, keeps the daemon fed, and records what is done."""
