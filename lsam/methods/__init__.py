"""What a study compares: LSAM, LightGBM and plug-ins behind one protocol, and the imputers before them."""
