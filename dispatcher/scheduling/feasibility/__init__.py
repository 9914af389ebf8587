"""Which clusters could hold a gang, now or once they are idle."""
