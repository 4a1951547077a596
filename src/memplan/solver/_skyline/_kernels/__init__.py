"""The compiled parts of the skyline dive and search. Importing them imports Numba."""
