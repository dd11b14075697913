"""Reaper's actions. The Lua in `scripts` edits the timeline, and `companion` runs its jobs."""
