"""What only the reproduction of the paper needs: the spiral, its choice of tables, and its comparisons."""
