"""What all routes share: who may come in, and the forms of bodies, streams and errors."""
