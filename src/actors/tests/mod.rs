mod events;
mod simulation;
mod write_limiter;
