"""The shared store, which is a folder, a web server, an S3 bucket or a PostgreSQL database."""
