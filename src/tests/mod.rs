mod retry;
mod text;
