"""Turn the loop over the lanes into vector code, whatever branches and loops it holds."""
