"""Reading the tables that are more than a file: Delta, Iceberg, and those of databases."""
