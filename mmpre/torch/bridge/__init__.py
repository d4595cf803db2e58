"""The loader, its worker processes, and the way of a batch from them to the device."""
