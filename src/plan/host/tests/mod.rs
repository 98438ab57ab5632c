//! One host under its driver, with a machine and a store that answer at once and a clock that leaps.

mod hardware;
mod power_off;
mod readings;
mod rig;
