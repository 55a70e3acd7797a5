"""Where the numbers of two models part.

Both run twice, in stages. The first run sketches every tensor, and `matching` pairs them by those sketches
and by the structure in `flow`. The second run measures each pair whole, over all samples.
"""
