mod explain;
mod summary;
