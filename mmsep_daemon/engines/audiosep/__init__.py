"""AudioSep: a U-Net, steered by any text, that gives a complex mask."""
