"""The fused network on an NVIDIA GPU, through torch and Triton."""
