"""The OSC bridge, `mmsep osc`. `docs/osc.md` says what it takes and answers."""
