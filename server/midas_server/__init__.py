"""The midas-dialog model and server."""
