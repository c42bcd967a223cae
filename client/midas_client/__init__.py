"""The midas-dialog SDK."""
