"""What steps are made of: steps, host kernels, buffers, seeds, rejections and feature info."""
