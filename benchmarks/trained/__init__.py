"""passlens beside its peers, on trained models that anyone can fetch."""
