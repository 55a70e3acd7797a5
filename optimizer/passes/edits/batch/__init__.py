"""`--batch`: gives a model another batch, with a proof that its samples do not mix.

A tensor is shared by all samples, or it holds the batch at a `Place`. A node keeps the samples apart if they
lie along one of its parallel axes (`parallel.py`), so following the places from the inputs (`following.py`)
is the proof. `rewriting.py` then changes the sizes that the model has baked in.

With an old batch of 1, no Reshape shows where the batch goes, and any place is right as long as the data is
moved there. So `following.py` looks ahead for a place that the next nodes can work with.

Sizes that the model computes keep the values that they had, so each sample gets what it got before.
"""
