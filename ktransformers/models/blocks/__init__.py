"""What families are made of.

Calling a block normalises the residual stream, and adds the block's result to it. Its `branch` is the part in between,
for a family that reads and writes the stream in another way.
"""
