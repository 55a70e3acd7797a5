"""Are the outputs the same, and if not, which step broke them?"""
