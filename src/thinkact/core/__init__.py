"""What a run is made of, with no I/O: events, state, the next move, and the interfaces."""
