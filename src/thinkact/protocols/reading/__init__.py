"""The machinery that every protocol reads replies with."""
