"""What the attempts on this machine share: its size, its GPUs, its ports and the user account."""
