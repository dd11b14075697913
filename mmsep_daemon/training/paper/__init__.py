"""MMAudioSep's training recipe.

`library`, `clips` and `prepare` read media and run the towers. `run` and all that it imports need
only a prepared set, the VAE, and torch.
"""
