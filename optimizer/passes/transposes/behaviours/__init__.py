"""The ways in which operators act under a permutation. `table` says which operator has which."""
