"""What families are made of. A block takes the residual stream, normalises it, and adds its result to the stream."""
