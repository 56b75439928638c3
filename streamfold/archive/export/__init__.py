"""An archive as Parquet, CSV, npy or svmlight."""
