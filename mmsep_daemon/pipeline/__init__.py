"""From a region of a recording to stems: windows, levels, rendering and crossfades."""
