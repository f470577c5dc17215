"""Object storage: S3, Google Cloud Storage and Azure. obstore lists and downloads, and Polars reads Parquet."""
