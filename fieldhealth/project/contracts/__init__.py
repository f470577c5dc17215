"""Read and write data contracts in the Open Data Contract Standard 3."""
