"""The models, behind one interface. They know nothing of files, sockets or timelines."""
