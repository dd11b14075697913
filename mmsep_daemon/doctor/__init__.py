"""The part of `mmsep doctor` that needs torch: the device and the models."""
