"""The stand-in models: their geometries, and the program that writes them."""
