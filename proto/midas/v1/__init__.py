"""The gRPC contract: `dialog_acts.proto` and its generated stubs."""
