"""MMAudio and MMAudioSep: the networks around the flow transformer, and the engines."""
