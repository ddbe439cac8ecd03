"""Users' files, workbooks, frames and OpenML tables, down to batches of cells."""
