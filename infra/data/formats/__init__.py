"""One reader for each file format. Each gives named columns, and row numbers under ROW."""
