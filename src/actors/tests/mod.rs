mod simulation;
mod write_limiter;
